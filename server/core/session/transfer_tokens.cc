#include "server/core/session/transfer_tokens.h"

#include <cstddef>

#include "base/api/errors.h"
#include "base/crypto.h"

namespace acceld::core {
namespace {

constexpr size_t kMaxTokens = 1024;

}  // namespace

absl::Status TransferTokens::Add(std::string_view token, const v1::BufferRange& range,
                                 absl::Time now, absl::Duration lifetime) {
  const absl::MutexLock lock(mutex_);
  absl::erase_if(by_hash_, [&](const auto& entry) { return entry.second.expiry <= now; });
  if (by_hash_.size() >= kMaxTokens)
    return LimitExceeded("the session has ", kMaxTokens, " unused tickets, which is its limit");
  by_hash_[Sha256(token)] = {range, now + lifetime};
  return absl::OkStatus();
}

std::optional<v1::BufferRange> TransferTokens::Redeem(std::string_view token, absl::Time now) {
  const absl::MutexLock lock(mutex_);
  const auto entry = by_hash_.extract(Sha256(token));
  if (entry.empty() || entry.mapped().expiry <= now) return std::nullopt;
  return entry.mapped().range;
}

}  // namespace acceld::core
