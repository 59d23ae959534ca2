// Tells the process's threads apart, and a forked child from its parent. Thread-safe.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/status.h"

namespace acceld::internal {

// This thread's v1::SubmitRequest.caller. Never 0.
uint32_t ThisCaller();
// Whether `caller` is another thread, which is still running.
bool IsAnotherLiveCaller(uint32_t caller);

// Notes that this process uses gRPC, whose threads and connections do not survive a fork.
void WatchForForks();
// Whether it has been forked since. Its locks may then be held by threads that it does not have.
bool IsForkedChild();
absl::Status ForkedChildError();

// For what has threads or connections. A forked child leaves it to its parent, and never destroys
// it.
template <typename T, typename... Parts>
std::shared_ptr<T> MakeForkSafe(Parts&&... parts) {
  return std::shared_ptr<T>(new T(std::forward<Parts>(parts)...), [](const T* object) {
    if (!IsForkedChild()) delete object;
  });
}

}  // namespace acceld::internal
