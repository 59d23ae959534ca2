#include "server/core/session/write_log.h"

#include <utility>

#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::core {

absl::Status WriteLog::Run(uint64_t id, std::function<void()> interrupt,
                           absl::FunctionRef<absl::Status(uint64_t&)> write) {
  uint64_t landed = 0;
  if (id == 0) return write(landed);
  {
    const absl::MutexLock lock(mutex_);
    if (unfinished_.Find(id) != nullptr || running_.contains(id)) {
      return InvalidArgument("write ", id, " has been stopped, or its id is another's");
    }
    running_[id] = std::move(interrupt);
  }
  const absl::Status status = write(landed);
  const absl::MutexLock lock(mutex_);
  running_.erase(id);
  if (!status.ok()) unfinished_[id] = landed;
  ended_.SignalAll();
  return status;
}

absl::StatusOr<uint64_t> WriteLog::Stop(uint64_t id, const Call& call) {
  if (id == 0) return InvalidArgument("a write without an id cannot be stopped");
  while (true) {
    RETURN_IF_ERROR(call.Check());
    const absl::MutexLock lock(mutex_);
    const auto write = running_.find(id);
    if (write == running_.end()) return unfinished_[id];
    write->second();
    ended_.WaitWithTimeout(&mutex_, Call::kCheckInterval);
  }
}

}  // namespace acceld::core
