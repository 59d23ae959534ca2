#include "server/worker/runtime/commands/command_decoder.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "backends/features.h"
#include "base/api/errors.h"
#include "base/status_macros.h"
#include "server/worker/runtime/commands/copies.h"

namespace acceld::worker {
namespace {

using wire::Take;

absl::Status DecodeFill(const CommandDecoder& decoder, std::string_view body, CommandSink& sink) {
  ASSIGN_OR_RETURN(const backend::Range target, decoder.Resolve(Take<wire::Range>(body)));
  return FillBuffer(sink, target, body);
}

absl::Status DecodeUpdate(const CommandDecoder& decoder, std::string_view body, CommandSink& sink) {
  ASSIGN_OR_RETURN(const backend::Range target, decoder.Resolve(Take<wire::Range>(body)));
  return WriteBytes(sink, target, body);
}

absl::Status DecodeCopy(const CommandDecoder& decoder, std::string_view body, CommandSink& sink) {
  const auto copy = Take<wire::Copy>(body);
  ASSIGN_OR_RETURN(const backend::Range source, decoder.Resolve(copy.source));
  ASSIGN_OR_RETURN(const backend::Range target,
                   decoder.Resolve({copy.target, copy.target_offset, source.size}));
  return CopyBytes(sink, {source}, {target});
}

absl::Status DecodeImageCopy(const CommandDecoder& decoder, std::string_view body,
                             CommandSink& sink) {
  const auto copy = Take<wire::ImageCopy>(body);
  ASSIGN_OR_RETURN(const backend::Range source, decoder.Resolve(copy.source.range));
  ASSIGN_OR_RETURN(const backend::Range target, decoder.Resolve(copy.target.range));
  return CopyBytes(sink, {source, copy.source.box}, {target, copy.target.box});
}

absl::Status DecodeClearImage(const CommandDecoder& decoder, std::string_view body,
                              CommandSink& sink) {
  const auto place = Take<wire::Place>(body);
  ASSIGN_OR_RETURN(const backend::Range target, decoder.Resolve(place.range));
  return ClearImage(sink, {target, place.box}, body);
}

absl::Status DecodeStridedCopy(const CommandDecoder& decoder, std::string_view body,
                               CommandSink& sink) {
  const auto copy = Take<wire::StridedCopy>(body);
  ASSIGN_OR_RETURN(const backend::Range source, decoder.Resolve(copy.source));
  ASSIGN_OR_RETURN(const backend::Range target, decoder.Resolve(copy.target));
  if (source.size == 0) return absl::OkStatus();
  return sink.Enqueue(backend::StridedCopy{source, target, copy.shape});
}

absl::Status DecodeGemm(const CommandDecoder& decoder, std::string_view body, CommandSink& sink) {
  const auto gemm = Take<wire::Gemm>(body);
  ASSIGN_OR_RETURN(const backend::Range a, decoder.Resolve(gemm.a));
  ASSIGN_OR_RETURN(const backend::Range b, decoder.Resolve(gemm.b));
  ASSIGN_OR_RETURN(const backend::Range c, decoder.Resolve(gemm.c));
  if (c.size == 0) return absl::OkStatus();
  return sink.Enqueue(backend::Gemm{a, b, c, gemm.shape});
}

}  // namespace

absl::StatusOr<backend::Range> CommandDecoder::Resolve(const wire::Range& range) const {
  const auto& block = buffers_.at(range.buffer);
  if (!block.ok()) return Inherit(block.status());
  return backend::Range{block->range.buffer, block->range.offset + range.offset, range.size};
}

absl::Status CommandDecoder::Decode(wire::OperationKind kind, std::string_view body,
                                    CommandSink& sink) {
  switch (kind) {
    case wire::OperationKind::kLaunch:
      return Launch(body, sink);
    case wire::OperationKind::kCopy:
      return DecodeCopy(*this, body, sink);
    case wire::OperationKind::kFill:
      return DecodeFill(*this, body, sink);
    case wire::OperationKind::kUpdate:
      return DecodeUpdate(*this, body, sink);
    case wire::OperationKind::kStridedCopy:
      return DecodeStridedCopy(*this, body, sink);
    case wire::OperationKind::kGemm:
      return DecodeGemm(*this, body, sink);
    case wire::OperationKind::kImageCopy:
      return DecodeImageCopy(*this, body, sink);
    case wire::OperationKind::kClearImage:
      return DecodeClearImage(*this, body, sink);
    default:
      return Internal("the worker cannot decode an operation of kind ", kind);
  }
}

absl::Status CommandDecoder::MakeCopy(const wire::Range& range, CommandSink& sink) {
  ASSIGN_OR_RETURN(const backend::Range source, Resolve(range));
  const auto copy = sink.Scratch(copies_.size(), range.size);
  if (!copy.ok()) {
    return WithContext(copy.status(), absl::StrCat("cannot copy shared buffer ", range.buffer,
                                                   " for a parameter that is not const"));
  }
  copies_[{range.buffer, range.offset}] = copy->buffer;
  return sink.Enqueue(backend::Copy{source, copy->buffer, 0});
}

absl::StatusOr<backend::Range> CommandDecoder::ResolveArgument(const wire::Range& range) const {
  if (range.buffer == BufferId{}) return backend::Range{};
  const auto copy = copies_.empty() ? copies_.end() : copies_.find({range.buffer, range.offset});
  if (copy == copies_.end()) return Resolve(range);
  return backend::Range{copy->second, 0, range.size};
}

absl::StatusOr<uint64_t> CommandDecoder::AddressOf(const wire::Patch& patch) const {
  ASSIGN_OR_RETURN(const backend::Range range,
                   ResolveArgument({patch.buffer, patch.buffer_offset}));
  return range.buffer->properties().address + range.offset;
}

absl::Status CommandDecoder::AddImage(const wire::ImageArgument& argument) {
  ASSIGN_OR_RETURN(const backend::Range image, ResolveArgument({argument.image}));
  const backend::ImageView view{image.buffer, argument.access};
  if (argument.is_handle == 0) {
    images_.resize(bindings_.size());
    images_[argument.place] = view;
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const uint64_t handle, backend::HandleOf(view));
  std::memcpy(&parameters_[argument.place], &handle, sizeof(handle));
  return absl::OkStatus();
}

absl::Status CommandDecoder::Launch(std::string_view body, CommandSink& sink) {
  const auto launch = Take<wire::Launch>(body);
  copies_.clear();
  for (uint32_t i = 0; i < launch.copy_count; ++i)
    RETURN_IF_ERROR(MakeCopy(Take<wire::Range>(body), sink));
  bindings_.resize(launch.binding_count);
  for (backend::Range& binding : bindings_) {
    ASSIGN_OR_RETURN(binding, ResolveArgument(Take<wire::Range>(body)));
  }
  parameters_ = body.substr(launch.patch_count * sizeof(wire::Patch) +
                            launch.map_count * sizeof(wire::MapPatch) +
                            launch.image_count * sizeof(wire::ImageArgument));
  for (uint32_t i = 0; i < launch.patch_count; ++i) {
    const auto patch = Take<wire::Patch>(body);
    ASSIGN_OR_RETURN(const uint64_t address, AddressOf(patch));
    std::memcpy(&parameters_[patch.parameter_offset], &address, sizeof(address));
  }
  for (uint32_t i = 0; i < launch.map_count; ++i) {
    const auto [place, shape] = Take<wire::MapPatch>(body);
    ASSIGN_OR_RETURN(auto* encoder, backend::FeatureOf<backend::TensorMapEncoder>(device_));
    ASSIGN_OR_RETURN(const uint64_t address, AddressOf(place));
    ASSIGN_OR_RETURN(const auto map, encoder->EncodeTensorMap(address, shape));
    std::ranges::copy(map, &parameters_[place.parameter_offset]);
  }
  images_.clear();
  for (uint32_t i = 0; i < launch.image_count; ++i)
    RETURN_IF_ERROR(AddImage(Take<wire::ImageArgument>(body)));
  backend::Range counts;
  if (launch.indirect_grid.size > 0) {
    ASSIGN_OR_RETURN(counts, Resolve(launch.indirect_grid));
  }
  const auto [program, composite] = programs_.Get(launch.program);
  const backend::Dispatch dispatch{program,
                                   launch.kernel,
                                   launch.grid,
                                   launch.block,
                                   launch.shared_bytes,
                                   parameters_,
                                   bindings_,
                                   launch.cluster,
                                   launch.cooperative != 0,
                                   launch.global_offset,
                                   counts,
                                   launch.dimensions,
                                   images_};
  return composite != nullptr ? launches_.Enqueue(launch.program, *composite, dispatch, sink)
                              : sink.Enqueue(dispatch);
}

}  // namespace acceld::worker
