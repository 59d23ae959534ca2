// The failures that a session's user has not been told of, for Synchronize. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "base/api/cause.h"
#include "base/recent_map.h"

namespace acceld::internal {

struct Point {
  uint64_t timeline = 0;
  uint64_t value = 0;
};

class Unreported {
 public:
  struct Entry {
    // Both are 0 for a command without a sync point.
    Point point;
    uint64_t device = 0;
    // 0 where it is not known.
    uint32_t caller = 0;
    absl::Status error;
  };

  // `last` is the value of the last operation that failed with `entry`. Nothing is added if its
  // cause was reported after that one had been submitted.
  void Add(Entry entry, uint64_t last);
  // For errors that the daemon has left out.
  void AddDropped(uint64_t count) { dropped_ += count; }
  // The user is being told of `error`, at `point` or elsewhere. `latest` has each queue's last
  // submitted operation.
  void Reported(const absl::Status& error, Point point, std::vector<Point> latest);
  void ForgetQueue(uint64_t queue);

  // Removes the oldest that is `wanted` and no other running thread's. After those comes one that
  // counts all that were dropped.
  std::optional<Entry> Take(absl::FunctionRef<bool(const Entry&)> wanted);

 private:
  // Oldest first.
  std::map<uint64_t, Entry> entries_;
  uint64_t last_number_ = 0;
  // Keys of `entries_`, some of which may have been taken.
  absl::flat_hash_map<CauseId, std::vector<uint64_t>> by_cause_;
  // A call can report a failure before the stream does.
  RecentMap<CauseId, std::vector<Point>, 16'384> reported_;
  uint64_t dropped_ = 0;
};

}  // namespace acceld::internal
