#include "client/generator.h"

#include <ATen/EmptyTensor.h>

#include <atomic>
#include <cstring>
#include <utility>
#include <vector>

#include "client/transfers.h"
#include "common/encoding.h"

namespace acceld_torch {
namespace {

// CUDA's state is a seed and an offset.
constexpr size_t kPhiloxBytes = 16;

}  // namespace

uint64_t NewKey() {
  static std::atomic<uint64_t> next = c10::detail::getNonDeterministicRandom();
  return ++next;
}

RemoteState RemoteState::Snapshot(Remote& remote) const {
  RemoteState copy{NewKey(), remote.EmptyBytes(kGeneratorBytes)};
  remote.Add(Record::kCopyGenerator, [&](Batch& batch) {
    Write(batch);
    copy.Write(batch);
  });
  return copy;
}

const at::Generator& Generator::Default(c10::DeviceIndex index) {
  static const auto& all = *[] {
    auto* generators = new std::vector<at::Generator>;
    for (c10::DeviceIndex each = 0; each < kMaxDevices; ++each)
      generators->emplace_back(Make(each)).seed();
    return generators;
  }();
  return all[Remote::At(index).device().index()];
}

at::Generator Generator::Make(c10::DeviceIndex index) {
  return at::make_generator<Generator>(Remote::At(index).device().index());
}

RemoteState Generator::StateFor(Remote& remote, const c10::IValue& given) {
  const bool is_given = given.isGenerator() && given.toGenerator().defined();
  const at::Generator chosen = is_given ? given.toGenerator() : Default(remote.device().index());
  TORCH_CHECK(chosen.device() == remote.device(), "Expected a '", remote.device(),
              "' generator, but found one for '", chosen.device(), "'");
  Generator& generator = *chosen.get<Generator>();
  std::unique_lock lock(generator.state_mutex_);
  while (!generator.remote_.tensor.defined() || !remote.HasValues(generator.remote_.tensor)) {
    const uint64_t key = generator.remote_.key;
    Writer saved;
    saved.Fixed<uint64_t>(generator.initial_.size());
    saved.bytes() += generator.initial_;
    lock.unlock();
    RemoteState uploaded{NewKey(), UploadBytes(remote, saved.bytes(), kGeneratorBytes)};
    lock.lock();
    if (generator.remote_.key == key) generator.remote_ = std::move(uploaded);
  }
  return generator.remote_;
}

Generator::Generator(c10::DeviceIndex index)
    : GeneratorImpl({kAcceld, index}, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {
  set_current_seed(c10::default_rng_seed_val);
}

void Generator::Reset(std::string state) {
  const std::lock_guard lock(state_mutex_);
  initial_ = std::move(state);
  remote_ = {NewKey(), {}};
}

std::string Generator::State() const {
  std::unique_lock lock(state_mutex_);
  const at::Tensor tensor = remote_.tensor;
  if (!tensor.defined() || !Remote::Of(device_).HasValues(tensor)) return initial_;
  lock.unlock();
  uint64_t length = 0;
  return ReadWithLength(tensor, length);
}

void Generator::set_current_seed(uint64_t seed) {
  Writer state;
  state.Fixed(seed);
  Reset(std::move(state.bytes()));
}

uint64_t Generator::current_seed() const {
  const std::lock_guard lock(state_mutex_);
  return Reader(initial_).Fixed<uint64_t>();
}

uint64_t Generator::seed() {
  const uint64_t seed = c10::detail::getNonDeterministicRandom(/*is_cuda=*/true);
  set_current_seed(seed);
  return seed;
}

void Generator::set_offset(uint64_t offset) {
  TORCH_CHECK(Remote::Of(device_).is_cuda(), "only a GPU's generator has an offset");
  Writer state;
  state.Fixed(current_seed());
  state.Fixed(offset);
  Reset(std::move(state.bytes()));
}

uint64_t Generator::get_offset() const {
  TORCH_CHECK(Remote::Of(device_).is_cuda(), "only a GPU's generator has an offset");
  const std::string state = State();
  return state.size() == kPhiloxBytes ? Reader(state.substr(8)).Fixed<uint64_t>() : 0;
}

void Generator::set_state(const c10::TensorImpl& state) {
  at::detail::check_rng_state(state);
  const auto size = static_cast<size_t>(state.numel());
  TORCH_CHECK(size >= sizeof(uint64_t) && size <= kGeneratorBytes - sizeof(uint64_t),
              "no generator has a state of ", size, " bytes");
  Reset({static_cast<const char*>(state.data()), size});
}

c10::intrusive_ptr<c10::TensorImpl> Generator::get_state() const {
  const std::string state = State();
  const at::TensorBase bytes = at::detail::empty_cpu({std::ssize(state)}, c10::kByte);
  std::memcpy(bytes.mutable_data_ptr(), state.data(), state.size());
  return bytes.getIntrusivePtr();
}

Generator* Generator::clone_impl() const {
  std::string state = State();
  auto* copy = new Generator(device_.index());
  copy->Reset(std::move(state));
  return copy;
}

}  // namespace acceld_torch
