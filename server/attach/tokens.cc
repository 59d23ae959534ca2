#include "server/attach/tokens.h"

#include <algorithm>
#include <utility>

#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/clock.h"
#include "base/crypto.h"

namespace acceld::attach {

std::string Tokens::Create(Owner owner) {
  constexpr int kMaxTokensOfATenant = 16;
  const auto tenant_of = [](const Entry& entry) { return TenantOf(entry.owner); };
  std::string token = RandomHex(16);
  const absl::MutexLock lock(mutex_);
  DropExpired();
  if (std::ranges::count(entries_, TenantOf(owner), tenant_of) >= kMaxTokensOfATenant)
    entries_.erase(std::ranges::find(entries_, TenantOf(owner), tenant_of));
  // The daemon's own browser is given up if it is late.
  const absl::Time expiry = owner ? MonotonicNow() + lifetime_ : absl::InfiniteFuture();
  entries_.push_back({Sha256(token), std::move(owner), expiry});
  return token;
}

absl::StatusOr<Owner> Tokens::Redeem(std::string_view token) {
  const absl::MutexLock lock(mutex_);
  DropExpired();
  const auto found = std::ranges::find(entries_, Sha256(token), &Entry::sha256);
  if (found == entries_.end()) {
    return MakeError(v1::ERROR_REASON_UNAUTHENTICATED,
                     "the link has been used, has expired or is incomplete; `accelctl attach` "
                     "makes a new one");
  }
  Owner owner = std::move(found->owner);
  entries_.erase(found);
  return owner;
}

void Tokens::DropExpired() {
  std::erase_if(entries_,
                [now = MonotonicNow()](const Entry& entry) { return entry.expiry < now; });
}

}  // namespace acceld::attach
