#include "server/worker/runtime/commands/command_decoder.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "backends/features.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::worker {
namespace {

using wire::Take;

absl::Status Write(CommandSink& sink, const backend::Range& target, std::string_view bytes) {
  if (bytes.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const backend::Range staged, sink.Stage(bytes, /*alignment=*/16));
  return sink.Enqueue(backend::Copy{staged, target.buffer, target.offset});
}

absl::Status FillWords(CommandSink& sink, const backend::Range& target, uint32_t pattern) {
  return target.size == 0 ? absl::OkStatus() : sink.Enqueue(backend::Fill{target, pattern});
}

absl::Status Fill(CommandSink& sink, const backend::Range& target, std::string_view pattern) {
  std::array<char, 4096> run;
  const auto repeat = [&](uint64_t phase, uint64_t size) {
    for (uint64_t i = 0; i < size; ++i) run[i] = pattern[(phase + i) % pattern.size()];
    return std::string_view(run.data(), size);
  };
  if (pattern.size() > 4 && pattern.substr(0, 4) != pattern.substr(4)) {
    // Devices fill only with words, so write a run of the pattern and keep doubling it.
    uint64_t done = std::min<uint64_t>(target.size, run.size());
    RETURN_IF_ERROR(Write(sink, target, repeat(0, done)));
    for (; done < target.size; done *= 2) {
      const backend::Range source{target.buffer, target.offset, std::min(done, target.size - done)};
      RETURN_IF_ERROR(sink.Enqueue(backend::Copy{source, target.buffer, target.offset + done}));
    }
    return absl::OkStatus();
  }
  // Whole words in the middle, and up to three bytes at each end.
  const uint64_t head =
      std::min(-(target.buffer->properties().address + target.offset) % 4, target.size);
  const uint64_t middle = (target.size - head) / 4 * 4;
  uint32_t word = 0;
  std::memcpy(&word, repeat(head, sizeof(word)).data(), sizeof(word));
  RETURN_IF_ERROR(Write(sink, target, repeat(0, head)));
  RETURN_IF_ERROR(FillWords(sink, {target.buffer, target.offset + head, middle}, word));
  return Write(sink, {target.buffer, target.offset + head + middle},
               repeat(head + middle, target.size - head - middle));
}

absl::Status DecodeFill(const CommandDecoder& decoder, std::string_view body, CommandSink& sink) {
  ASSIGN_OR_RETURN(const backend::Range target, decoder.Resolve(Take<wire::Range>(body)));
  return Fill(sink, target, body);
}

absl::Status DecodeUpdate(const CommandDecoder& decoder, std::string_view body, CommandSink& sink) {
  ASSIGN_OR_RETURN(const backend::Range target, decoder.Resolve(Take<wire::Range>(body)));
  return Write(sink, target, body);
}

absl::Status DecodeCopy(const CommandDecoder& decoder, std::string_view body, CommandSink& sink) {
  const auto copy = Take<wire::Copy>(body);
  ASSIGN_OR_RETURN(const backend::Range source, decoder.Resolve(copy.source));
  ASSIGN_OR_RETURN(const backend::Range target, decoder.Resolve({copy.target, copy.target_offset}));
  if (source.size == 0) return absl::OkStatus();
  return sink.Enqueue(backend::Copy{source, target.buffer, target.offset});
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
  const auto copy = copies_.empty() ? copies_.end() : copies_.find({range.buffer, range.offset});
  if (copy == copies_.end()) return Resolve(range);
  return backend::Range{copy->second, 0, range.size};
}

absl::StatusOr<uint64_t> CommandDecoder::AddressOf(const wire::Patch& patch) const {
  ASSIGN_OR_RETURN(const backend::Range range,
                   ResolveArgument({patch.buffer, patch.buffer_offset}));
  return range.buffer->properties().address + range.offset;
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
                            launch.map_count * sizeof(wire::MapPatch));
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
                                   launch.dimensions};
  return composite != nullptr ? launches_.Enqueue(launch.program, *composite, dispatch, sink)
                              : sink.Enqueue(dispatch);
}

}  // namespace acceld::worker
