// Slots of a worker's staging memory, for bulk bytes on their way to or from the device.
// Thread-safe.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/core/link/link.h"
#include "server/core/util/call.h"

namespace acceld::core {

class Staging : public std::enable_shared_from_this<Staging> {
 public:
  static constexpr size_t kSlotBytes = size_t{1} << 20;

  // Each direction has its own slots. An upload's come back by themselves, so a copy that keeps
  // downloaded slots while it waits for one to upload cannot deadlock.
  enum class Direction : uint8_t { kUpload, kDownload };

  struct Slot {
    uint64_t offset;
    char* data;
  };

  explicit Staging(worker::StagingArea area);

  // The slot comes back when the last pointer to it goes. Null if none is free within `timeout`,
  // or no more than `reserve`.
  std::shared_ptr<const Slot> TryTake(Direction direction, absl::Duration timeout,
                                      size_t reserve = 0);
  absl::StatusOr<std::shared_ptr<const Slot>> Take(Direction direction, const Call& call);
  // Of the whole memory, for a client on this host.
  int fd() const { return area_.fd; }

 private:
  const worker::StagingArea area_;
  absl::Mutex mutex_;
  absl::CondVar returned_;
  // Stacks, so that a light user touches few pages.
  std::array<std::vector<uint64_t>, 2> free_offsets_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace acceld::core
