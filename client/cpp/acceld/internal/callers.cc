#include "acceld/internal/callers.h"

#include <pthread.h>

#include <atomic>

#include "absl/base/no_destructor.h"
#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "base/api/errors.h"

namespace acceld::internal {
namespace {

struct LiveCallers {
  static LiveCallers& Get() {
    static absl::NoDestructor<LiveCallers> callers;
    return *callers;
  }

  absl::Mutex mutex;
  absl::flat_hash_set<uint32_t> ids ABSL_GUARDED_BY(mutex);
  uint32_t last ABSL_GUARDED_BY(mutex) = 0;
};

class CallerRegistration {
 public:
  CallerRegistration() {
    LiveCallers& live = LiveCallers::Get();
    const absl::MutexLock lock(live.mutex);
    live.ids.insert(id_ = ++live.last);
  }
  CallerRegistration(const CallerRegistration&) = delete;
  CallerRegistration& operator=(const CallerRegistration&) = delete;
  ~CallerRegistration() {
    if (IsForkedChild()) return;
    LiveCallers& live = LiveCallers::Get();
    const absl::MutexLock lock(live.mutex);
    live.ids.erase(id_);
  }

  uint32_t id() const { return id_; }

 private:
  uint32_t id_ = 0;
};

std::atomic<bool> is_forked_child = false;

}  // namespace

uint32_t ThisCaller() {
  // A plain number too, since handles may be released after the registration has been destroyed.
  thread_local uint32_t id = 0;
  if (id == 0) {
    thread_local const CallerRegistration registration;
    id = registration.id();
  }
  return id;
}

bool IsAnotherLiveCaller(uint32_t caller) {
  if (caller == ThisCaller()) return false;
  LiveCallers& live = LiveCallers::Get();
  const absl::MutexLock lock(live.mutex);
  return live.ids.contains(caller);
}

void WatchForForks() {
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });
}

bool IsForkedChild() { return is_forked_child.load(std::memory_order_relaxed); }

absl::Status ForkedChildError() {
  return Unsupported(
      "this process was forked from one that uses acceld; fork before the first call, or exec");
}

}  // namespace acceld::internal
