#include "backends/attached/recorder.h"

#include <cstring>
#include <utility>
#include <variant>

#include "absl/time/time.h"
#include "acceld/v1/program.pb.h"
#include "backends/attached/program.h"
#include "backends/attached/protocol.h"
#include "base/api/images.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::backend::attached {
namespace {

using agent::Request;

constexpr uint64_t kChunkBytes = kMiB;
constexpr uint64_t kWindowBytes = 16 * kMiB;
constexpr uint64_t kBytesHeldByARequest = 4 * kKiB;

bool IsOnHost(const Buffer* buffer) { return buffer->properties().host != nullptr; }

std::span<char> HostBytesOf(const Range& range) {
  return {range.buffer->properties().host + range.offset, range.size};
}

}  // namespace

uint64_t IdOf(const Buffer* buffer) {
  if (buffer == nullptr) return 0;
  return buffer->properties().image != nullptr ? static_cast<const InAgent<Image>*>(buffer)->id()
                                               : static_cast<const InAgent<Buffer>*>(buffer)->id();
}

Recorder::Recorder(Connection& connection, Device& device, const Program& mover,
                   uint64_t binding_alignment)
    : WordStager(device, mover, binding_alignment, kChunkBytes), connection_(connection) {}

absl::Status Recorder::Enqueue(const Command& command) {
  if (const auto* dispatch = std::get_if<Dispatch>(&command)) {
    RETURN_IF_ERROR(AgentProgram::Of(*dispatch).Check(*dispatch));
  } else if (const auto* strided = std::get_if<StridedCopy>(&command)) {
    return CopyByRows(*strided, [this](const Copy& row) {
      return IsOnHost(row.source.buffer) && IsOnHost(row.target) ? CopyOnHost(row) : Stage(row);
    });
  } else if (const auto* copy = std::get_if<Copy>(&command)) {
    if (IsOnHost(copy->source.buffer) && IsOnHost(copy->target)) return CopyOnHost(*copy);
  } else if (const Fill& fill = std::get<Fill>(command); IsOnHost(fill.range.buffer)) {
    return FillOnHost(fill);
  }
  return Stage(command);
}

absl::Status Recorder::Count(uint64_t held_bytes) {
  has_unmarked_work_ = true;
  window_bytes_ += held_bytes + kBytesHeldByARequest;
  if (window_bytes_ < kWindowBytes) return absl::OkStatus();
  window_bytes_ = 0;
  return connection_.AwaitSignal(std::exchange(last_window_, Mark()), absl::InfiniteDuration())
      .status();
}

uint64_t Recorder::Mark() {
  if (std::exchange(has_unmarked_work_, false)) last_mark_ = connection_.Signal();
  return last_mark_;
}

absl::Status Recorder::Settle(std::span<const char> bytes) {
  if (!connection_.WillWrite(bytes)) return absl::OkStatus();
  return connection_.AwaitSignal(Mark(), absl::InfiniteDuration()).status();
}

absl::Status Recorder::CopyOnHost(const Copy& copy) {
  const std::span<char> source = HostBytesOf(copy.source);
  const std::span<char> target = HostBytesOf({copy.target, copy.target_offset, source.size()});
  RETURN_IF_ERROR(Settle(source));
  RETURN_IF_ERROR(Settle(target));
  std::memcpy(target.data(), source.data(), source.size());
  return absl::OkStatus();
}

absl::Status Recorder::FillOnHost(const Fill& fill) {
  const std::span<char> target = HostBytesOf(fill.range);
  RETURN_IF_ERROR(Settle(target));
  for (size_t at = 0; at < target.size(); at += sizeof(fill.pattern))
    std::memcpy(&target[at], &fill.pattern, sizeof(fill.pattern));
  return absl::OkStatus();
}

absl::Status Recorder::Upload(const char* source, const Range& target) {
  RETURN_IF_ERROR(Settle({source, target.size}));
  return WordStager::Upload(source, target);
}

absl::Status Recorder::WriteWords(std::string_view words, const Range& target) {
  connection_.Post(Request::kWrite, IdOf(target.buffer), target.offset, words);
  return Count(words.size());
}

absl::Status Recorder::ReadWords(const Range& source, const host::Rows& rows, char* target) {
  connection_.Read(IdOf(source.buffer), source.offset, source.size, rows, target);
  return Count(source.size);
}

absl::Status Recorder::CopyWords(const Copy& copy) {
  const auto& [buffer, offset, size] = copy.source;
  connection_.Post(Request::kCopy, IdOf(buffer), offset, IdOf(copy.target), copy.target_offset,
                   size);
  // It may be into a temporary buffer.
  return Count(size / 16);
}

absl::Status Recorder::ClearWords(const Range& range) {
  connection_.Post(Request::kClear, IdOf(range.buffer), range.offset, range.size);
  return Count(0);
}

absl::Status Recorder::WriteTexels(std::string_view texels, const ImageTransfer& transfer) {
  RETURN_IF_ERROR(Settle(texels));
  const ImageBox& box = transfer.box;
  connection_.Post(Request::kWriteTexels, IdOf(transfer.image), box.level, box.origin, box.size,
                   texels);
  return Count(texels.size());
}

absl::Status Recorder::CopyTexels(const ImageTransfer& transfer, uint64_t pitch) {
  const ImageBox& box = transfer.box;
  connection_.Post(Request::kCopyTexels, IdOf(transfer.image), box.level, box.origin, box.size,
                   IdOf(transfer.bytes.buffer), transfer.bytes.offset, pitch, transfer.to_image);
  return Count(0);
}

absl::Status Recorder::Launch(const Dispatch& dispatch) {
  resources_.clear();
  for (size_t i = 0; const v1::Binding& binding : dispatch.layout().bindings()) {
    if (IsBuffer(binding)) {
      const auto& [buffer, offset, size] = dispatch.bindings[i];
      AppendFields(resources_, IdOf(buffer), offset, RoundUp(size, 4));
    } else if (const auto& [image, access] = dispatch.images[i]; binding.has_image()) {
      AppendFields(resources_, IdOf(image), access.level, access.levels);
    } else {
      const SamplerState& sampler = access.sampler;
      AppendFields(resources_, sampler.address, sampler.linear, sampler.linear_mips);
    }
    ++i;
  }
  connection_.Post(Request::kLaunch, AgentProgram::Of(dispatch).IdOf(dispatch.kernel),
                   dispatch.grid, dispatch.block, dispatch.shared_bytes,
                   IdOf(dispatch.indirect_grid.buffer), dispatch.indirect_grid.offset,
                   dispatch.parameters, resources_);
  return Count(0);
}

bool Recorder::NeedsCopy(const Dispatch& dispatch, size_t index) const {
  return AgentProgram::Of(dispatch).NeedsCopy(dispatch, index);
}

}  // namespace acceld::backend::attached
