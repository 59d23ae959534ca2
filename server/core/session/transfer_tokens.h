// The unused tokens behind the API's tickets. Each lets another daemon write one range of a buffer,
// once. Only their hashes are kept. Thread-safe.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "acceld/v1/command.pb.h"

namespace acceld::core {

class TransferTokens {
 public:
  absl::Status Add(std::string_view token, const v1::BufferRange& range, absl::Time now,
                   absl::Duration lifetime);
  // Uses it up. Nothing if it is unknown or has expired.
  std::optional<v1::BufferRange> Redeem(std::string_view token, absl::Time now);

 private:
  struct Entry {
    v1::BufferRange range;
    absl::Time expiry;
  };

  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Entry> by_hash_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace acceld::core
