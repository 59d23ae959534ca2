// Checks that several kinds of request share. The session's lock is held.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "acceld/v1/command.pb.h"
#include "server/core/model/buffer.h"
#include "server/core/model/device.h"
#include "server/core/model/program.h"
#include "server/core/model/resource.h"
#include "server/protocol/wire.h"

namespace acceld::core {

// Checks that `range` lies within `total` bytes of the object that `kind` and `range.buffer()`
// name.
absl::StatusOr<wire::Range> CheckRange(std::string_view kind, const v1::BufferRange& range,
                                       uint64_t total);
// That the buffer's device is there and its allocation has not failed.
absl::Status CheckAlive(const Buffer& buffer);
absl::Status CheckNotImage(const Buffer& buffer);
absl::Status CheckUsage(const Buffer& buffer, v1::BufferUsage usage);
absl::Status CheckSameDevice(std::string_view kind, uint64_t id, const Resource& resource,
                             const Device& device);
absl::StatusOr<int> KernelAt(const Program& program, uint32_t index);
// `fallback` stands in where the limit is not `present`.
absl::StatusOr<absl::Duration> ReadTimeLimit(bool present, const google::protobuf::Duration& limit,
                                             absl::Duration fallback);

v1::BufferRange MakeRange(uint64_t buffer, uint64_t offset, uint64_t size);

}  // namespace acceld::core
