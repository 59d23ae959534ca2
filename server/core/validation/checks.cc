#include "server/core/validation/checks.h"

#include <algorithm>

#include "absl/numeric/int128.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "server/core/util/call.h"
#include "server/core/validation/images.h"

namespace acceld::core {

v1::BufferRange MakeRange(uint64_t buffer, uint64_t offset, uint64_t size) {
  v1::BufferRange range;
  range.set_buffer(buffer);
  range.set_offset(offset);
  range.set_size(size);
  return range;
}

absl::StatusOr<int> KernelAt(const Program& program, uint32_t index) {
  const int count = program.description.kernels_size();
  if (index < static_cast<uint32_t>(count)) return index;
  return UnknownObject("program ", program.id, " has no kernel number ", index, "; it has ", count);
}

absl::StatusOr<absl::Duration> ReadTimeLimit(bool present, const google::protobuf::Duration& limit,
                                             absl::Duration fallback) {
  auto duration = ReadDuration("time limit", present, limit, fallback);
  if (duration.ok() && *duration == absl::ZeroDuration()) {
    return InvalidArgument("the time limit is 0, which nothing can meet");
  }
  return duration;
}

absl::Status CheckSameDevice(std::string_view kind, uint64_t id, const Resource& resource,
                             const Device& device) {
  if (resource.device.get() == &device) return absl::OkStatus();
  return InvalidArgument(kind, " ", id, " is on ", resource.device->info().name(), ", not on ",
                         device.info().name());
}

absl::StatusOr<wire::Range> CheckRange(std::string_view kind, const v1::BufferRange& range,
                                       uint64_t total) {
  const uint64_t size = range.has_size() ? range.size() : total - std::min(total, range.offset());
  if (RangeFits(range.offset(), size, total)) {
    return wire::Range{BufferId{range.buffer()}, range.offset(), size};
  }
  return InvalidArgument("range [", range.offset(), ", ", absl::uint128(range.offset()) + size,
                         ") is outside ", kind, " ", range.buffer(), " (", total, " bytes)");
}

absl::Status CheckAlive(const Buffer& buffer) {
  RETURN_IF_ERROR(buffer.device->lost());
  return buffer.error.ok() ? absl::OkStatus() : Inherit(buffer.error);
}

absl::Status CheckNotImage(const Buffer& buffer) {
  if (buffer.image == nullptr) return absl::OkStatus();
  return InvalidArgument("it takes a buffer, not ",
                         NameImage(static_cast<uint64_t>(buffer.id), *buffer.image));
}

absl::Status CheckUsage(const Buffer& buffer, v1::BufferUsage usage) {
  if (buffer.HasUsage(usage)) return absl::OkStatus();
  RETURN_IF_ERROR(CheckNotImage(buffer));
  if (buffer.is_semaphore) return InvalidArgument("buffer ", buffer.id, " is a semaphore");
  if (buffer.codec) return InvalidArgument("buffer ", buffer.id, " is a video codec");
  if (buffer.shared != nullptr)
    return InvalidArgument("buffer ", buffer.id, " is shared, and so read-only");
  return InvalidArgument("buffer ", buffer.id, " was not allocated with the usage ", NameOf(usage));
}

}  // namespace acceld::core
