// The latest of what a worker has printed. Thread-safe.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "base/text.h"

namespace acceld::worker {

struct Output {
  void KeepLast(size_t bytes) {
    const size_t excess = text.size() - std::min(text.size(), bytes);
    text.erase(0, excess);
    dropped_bytes += excess;
  }

  std::string text;
  // What came before `text`.
  uint64_t dropped_bytes = 0;
};

class OutputLog {
 public:
  static constexpr size_t kKeptBytes = kMiB;

  void Append(std::string_view text) {
    const absl::MutexLock lock(mutex_);
    untaken_.text += text;
    // Not every time, or a flood would have each byte moved many times over.
    if (untaken_.text.size() > 2 * kKeptBytes) untaken_.KeepLast(kKeptBytes);
  }

  // What has not been taken yet, or its last `bytes`.
  Output Take(size_t bytes = kKeptBytes) {
    const absl::MutexLock lock(mutex_);
    untaken_.KeepLast(bytes);
    untaken_.text.shrink_to_fit();
    return std::exchange(untaken_, {});
  }

  // The last `bytes` of that, which it leaves.
  std::string Peek(size_t bytes) const {
    const absl::MutexLock lock(mutex_);
    return untaken_.text.substr(untaken_.text.size() - std::min(untaken_.text.size(), bytes));
  }

 private:
  mutable absl::Mutex mutex_;
  Output untaken_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace acceld::worker
