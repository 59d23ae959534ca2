// How far a session's writes have got, so that a client whose connection broke can go on from
// there, with no fear that the old call lands on top of later work. Thread-safe.
#pragma once

#include <cstdint>
#include <functional>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "base/recent_map.h"
#include "server/core/util/call.h"

namespace acceld::core {

class WriteLog {
 public:
  // Runs `write`, unless `id` has been stopped. It sets `landed` to the bytes that are on the
  // device. Meanwhile `interrupt` may be called from any thread, and must make it return soon.
  absl::Status Run(uint64_t id, std::function<void()> interrupt,
                   absl::FunctionRef<absl::Status(uint64_t& landed)> write);
  // Returns how many of its bytes are known to have landed.
  absl::StatusOr<uint64_t> Stop(uint64_t id, const Call& call);

 private:
  absl::Mutex mutex_;
  absl::CondVar ended_;
  absl::flat_hash_map<uint64_t, std::function<void()>> running_ ABSL_GUARDED_BY(mutex_);
  // Those that failed or were stopped. Only a write that succeeds is forgotten at once.
  RecentMap<uint64_t, uint64_t, 1024> unfinished_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace acceld::core
