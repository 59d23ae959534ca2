// The tokens with which agents attach. Each works once, and not for long. Thread-safe.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/core/tenancy/tenants.h"

namespace acceld::attach {

// Whose an agent's devices are. Unset for the daemon's own browser, which serves every tenant.
using Owner = std::optional<core::Caller>;

// Empty for the daemon.
inline std::string TenantOf(const Owner& owner) { return owner ? owner->tenant->name() : ""; }

class Tokens {
 public:
  explicit Tokens(absl::Duration lifetime) : lifetime_(lifetime) {}

  // If that tenant has too many, its oldest ends.
  std::string Create(Owner owner);
  absl::StatusOr<Owner> Redeem(std::string_view token);

 private:
  struct Entry {
    std::string sha256;
    Owner owner;
    absl::Time expiry;
  };

  void DropExpired() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const absl::Duration lifetime_;
  absl::Mutex mutex_;
  // Oldest first.
  std::deque<Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace acceld::attach
