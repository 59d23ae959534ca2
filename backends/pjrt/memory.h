// Buffers of bytes, on a runtime that has only typed arrays which never change. Every buffer is
// host memory. A range of a device-local one moves to the device when a program uses it, and stays
// there until a copy or a fill needs it. So results pass from program to program on the device.
// Thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "acceld/v1/device.pb.h"
#include "backends/backend.h"
#include "backends/pjrt/plugin.h"

namespace acceld::backend::pjrt {

struct ArrayType {
  bool operator==(const ArrayType&) const = default;

  PJRT_Buffer_Type element{};
  std::vector<int64_t> shape;
  uint64_t bytes = 0;
};

using Array = std::shared_ptr<PJRT_Buffer>;

class Memory {
 public:
  Memory(const Plugin& plugin, PJRT_Device* device) : plugin_(plugin), device_(device) {}

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(uint64_t size, v1::MemoryType type);
  // The host's memory behind `buffer`, which may be that itself.
  static const Buffer* Backing(const Buffer* buffer);

  // These two are for the first `type.bytes` of `range`.
  absl::StatusOr<Array> Read(const Range& range, const ArrayType& type);
  absl::Status Write(const Range& range, const ArrayType& type, Array array);

  enum class Access : uint8_t { kRead, kChange, kOverwrite };
  // Makes the host's memory of `range` ready for that.
  absl::Status Reach(const Range& range, Access access);

 private:
  class LocalBuffer;
  struct Resident {
    ArrayType type;
    Array array;
    // Whether the host's memory is out of date.
    bool newer = false;
  };

  absl::Status Download(const Resident& resident, char* target) const;
  absl::Status ReachLocked(char* start, uint64_t size, Access access)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Plugin plugin_;
  PJRT_Device* const device_;
  absl::Mutex mutex_;
  // By where their host memory begins. None overlap, so the device holds no more than is charged.
  std::map<char*, Resident> residents_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace acceld::backend::pjrt
