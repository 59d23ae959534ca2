#include "server/worker/runtime/lane.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/errors.h"
#include "base/status_macros.h"

namespace acceld::worker {

absl::Status Lane::Begin(uint64_t value, BufferPool& pool) {
  current_ = value;
  RETURN_IF_ERROR(queue_.status());
  return pool.OrderAfterZeroing(**queue_, zeroing_seen_);
}

absl::Status Lane::WaitFor(Lane& other, uint64_t value) {
  if (other.halted() && value >= other.failed_at_) return Inherit(other.failure_);
  if (&other == this || value <= other.reported_) return absl::OkStatus();
  if (other.signalled_ < value) RETURN_IF_ERROR(other.Flush());
  return (*queue_)->EnqueueWait(**other.queue_, value);
}

absl::Status Lane::Write(const backend::Range& target, std::string_view bytes) {
  if (bytes.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const backend::Range staged, uploads_.Stage(bytes, current_));
  return Enqueue(backend::Copy{staged, target.buffer, target.offset});
}

absl::Status Lane::FillWords(const backend::Range& target, uint32_t pattern) {
  return target.size == 0 ? absl::OkStatus() : Enqueue(backend::Fill{target, pattern});
}

absl::Status Lane::Fill(const backend::Range& target, std::string_view pattern) {
  std::array<char, 4096> run;
  const auto repeat = [&](uint64_t phase, uint64_t size) {
    for (uint64_t i = 0; i < size; ++i) run[i] = pattern[(phase + i) % pattern.size()];
    return std::string_view(run.data(), size);
  };
  if (pattern.size() > 4 && pattern.substr(0, 4) != pattern.substr(4)) {
    // Devices fill only with words, so write a run of the pattern and keep doubling it.
    uint64_t done = std::min<uint64_t>(target.size, run.size());
    RETURN_IF_ERROR(Write(target, repeat(0, done)));
    for (; done < target.size; done *= 2) {
      const backend::Range source{target.buffer, target.offset, std::min(done, target.size - done)};
      RETURN_IF_ERROR(Enqueue(backend::Copy{source, target.buffer, target.offset + done}));
    }
    return absl::OkStatus();
  }
  // Whole words in the middle, and up to three bytes at each end.
  const uint64_t head = std::min(-target.offset % 4, target.size);
  const uint64_t middle = (target.size - head) / 4 * 4;
  uint32_t word = 0;
  std::memcpy(&word, repeat(head, sizeof(word)).data(), sizeof(word));
  RETURN_IF_ERROR(Write(target, repeat(0, head)));
  RETURN_IF_ERROR(FillWords({target.buffer, target.offset + head, middle}, word));
  return Write({target.buffer, target.offset + head + middle},
               repeat(head + middle, target.size - head - middle));
}

void Lane::CopyAfterwards(std::span<char> target, const char* source) {
  host_copies_.push_back({current_, target, source});
}

absl::Status Lane::End(absl::Status outcome, bool coalesce) {
  ended_ = current_;
  if (outcome.ok()) return coalesce ? absl::OkStatus() : Flush();
  if (ReasonOf(outcome) == v1::ERROR_REASON_DEVICE_LOST) return outcome;
  // It is reported only when the queue gets here: part of it may have been enqueued.
  failed_at_ = current_;
  failure_ = std::move(outcome);
  return Flush();
}

absl::Status Lane::Flush() {
  if (signalled_ == ended_) return absl::OkStatus();
  signalled_ = ended_;
  return queue_.ok() ? (*queue_)->Signal(signalled_) : absl::OkStatus();
}

absl::Status Lane::Report(std::string& replies) {
  if (reported_ == signalled_) return absl::OkStatus();
  ASSIGN_OR_RETURN(const uint64_t completed, queue_.ok() ? (*queue_)->Completed() : signalled_);
  if (completed == reported_) return absl::OkStatus();
  reported_ = completed;
  uploads_.Retire(completed);
  for (; !host_copies_.empty() && host_copies_.front().value <= completed;
       host_copies_.pop_front()) {
    const HostCopy& copy = host_copies_.front();
    std::memcpy(copy.target.data(), copy.source, copy.target.size());
  }
  if (completed == failed_at_) {
    wire::Append(replies, wire::Failed{{id_, completed}}, ToProto(failure_).SerializeAsString());
  } else {
    wire::Append(replies, wire::Progress{{id_, completed}});
  }
  return absl::OkStatus();
}

void Lane::Watch(const Waker& waker) {
  if (reported_ == signalled_) return;
  if (!watcher_) watcher_.emplace(**queue_, waker);
  watcher_->Watch(reported_ + 1);
}

}  // namespace acceld::worker
