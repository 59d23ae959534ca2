#include "client/graph.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "client/batch.h"
#include "client/generator.h"
#include "client/transfers.h"

namespace acceld_torch {
namespace {

Layout LayoutOf(const Graph::Shape& shape, const std::vector<int64_t>& numbers) {
  const auto own = c10::IntArrayRef(numbers).slice(shape.first, 2 * shape.rank);
  return {shape.dtype, c10::DimVector(own.slice(0, shape.rank)),
          c10::DimVector(own.slice(shape.rank))};
}

}  // namespace

std::shared_ptr<const Graph::Resident> Graph::Load(const std::vector<int64_t>& numbers) {
  std::unique_lock lock(mutex_);
  std::shared_ptr<const Resident> known = resident_;
  lock.unlock();
  if (known != nullptr && remote_.HasValues(known->definition) &&
      (known->lasting.empty() || remote_.HasValues(known->lasting.back()))) {
    return known;
  }
  auto loaded = std::make_shared<Resident>(
      Resident{NewKey(), UploadBytes(remote_, description_.definition), {}});
  for (const Shape& shape : std::span(description_.places).last(description_.lasting_count))
    loaded->lasting.push_back(remote_.Empty(LayoutOf(shape, numbers)));
  lock.lock();
  return resident_ = std::move(loaded);
}

std::vector<at::Tensor> Graph::Run(std::vector<at::Tensor> inputs,
                                   const std::vector<int64_t>& numbers) {
  const std::shared_ptr<const Resident> resident = Load(numbers);
  for (const Shape& shape : description_.strict_inputs) {
    at::Tensor& input = inputs.at(shape.base);
    if (const Layout layout = LayoutOf(shape, numbers); !layout.Describes(input))
      input = remote_.Empty(layout).copy_(input);
  }
  std::optional<RemoteState> random;
  if (description_.is_random) random = Generator::StateFor(remote_, {});
  const size_t input_count = inputs.size();
  // The inputs, and then the places.
  std::vector<at::Tensor> tensors = std::move(inputs);
  const size_t fresh = description_.places.size() - description_.lasting_count;
  for (const Shape& shape : std::span(description_.places).first(fresh))
    tensors.push_back(remote_.Empty(LayoutOf(shape, numbers)));
  tensors.insert(tensors.end(), resident->lasting.begin(), resident->lasting.end());

  remote_.Add(Record::kGraph, [&](Batch& batch) {
    batch.out().Number(random ? 1 : 0);
    if (random) random->Write(batch);
    batch.out().Fixed(resident->id);
    batch.WriteTensor(resident->definition);
    batch.out().Number(tensors.size() + description_.number_count);
    for (const at::Tensor& tensor : tensors) batch.WriteTensor(tensor);
    for (const at::Tensor& place : std::span(tensors).subspan(input_count, fresh))
      batch.NoteWritten(place);
    for (size_t index = 0; index < description_.number_count; ++index)
      batch.WriteValue(numbers.at(index));
  });

  std::vector<at::Tensor> outputs;
  for (const Shape& shape : description_.outputs) {
    const at::Tensor& base = tensors.at(shape.base);
    const auto start = static_cast<int64_t>(base.storage_offset() * base.itemsize() /
                                            c10::elementSize(shape.dtype));
    outputs.push_back(MakeTensor(base.storage(), LayoutOf(shape, numbers),
                                 start + numbers.at(shape.first + 2 * shape.rank)));
  }
  return outputs;
}

}  // namespace acceld_torch
