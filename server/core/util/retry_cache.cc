#include "server/core/util/retry_cache.h"

#include "absl/hash/hash.h"
#include "base/api/errors.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::core {
namespace {

// A key that opens a session gets its token again, so a key must be hard to guess.
constexpr size_t kMinKeyBytes = 16;
constexpr size_t kMaxKeyBytes = 128;
constexpr size_t kMaxAnswerBytes = 16 * kMiB;

}  // namespace

absl::StatusOr<std::string> RetryCache::Run(std::string_view key, std::string_view request,
                                            const Call& call,
                                            absl::FunctionRef<absl::StatusOr<std::string>()> run) {
  if (key.size() < kMinKeyBytes || key.size() > kMaxKeyBytes) {
    return InvalidArgument("the retry key has ", key.size(), " characters; it needs ", kMinKeyBytes,
                           " to ", kMaxKeyBytes);
  }
  const size_t request_hash = absl::HashOf(request);
  while (true) {
    RETURN_IF_ERROR(call.Check());
    const absl::MutexLock lock(mutex_);
    const auto [entry, is_first] = entries_.try_emplace(key, Entry{request_hash});
    if (is_first) break;
    if (entry->second.request_hash != request_hash) {
      return InvalidArgument("the retry key was already used for a different request");
    }
    if (const auto& answer = entry->second.answer) return *answer;
    finished_.WaitWithTimeout(&mutex_, Call::kCheckInterval);
  }

  absl::StatusOr<std::string> answer = run();
  const absl::MutexLock lock(mutex_);
  finished_.SignalAll();
  if (!answer.ok() && !DetailOf(answer.status()).has_reported()) {
    entries_.erase(key);
    return answer;
  }
  entries_[key].answer.emplace(answer);
  answer_bytes_ += answered_.emplace_back(key, answer.ok() ? answer->size() : 0).second;
  for (; answered_.size() > kKeptAnswers || answer_bytes_ > kMaxAnswerBytes;
       answered_.pop_front()) {
    entries_.erase(answered_.front().first);
    answer_bytes_ -= answered_.front().second;
  }
  return answer;
}

}  // namespace acceld::core
