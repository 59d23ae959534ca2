// Connection's Execute stream, which outlasts a broken connection.
#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/proto_utils.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "acceld/internal/backoff.h"
#include "acceld/internal/connection.h"
#include "acceld/v1/command.pb.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/clock.h"
#include "base/grpc/grpc_support.h"

namespace acceld::internal {
namespace {

using Event = BatchTransport::Event;

// One attachment. Its threads are those of a BatchTransport.
class ExecuteCall {
 public:
  ExecuteCall(Connection& connection, std::string_view token) {
    connection.Prepare(context_, {.token = token});
    stream_ = grpc::TemplatedGenericStub<grpc::ByteBuffer, v1::Events>(connection.Channel(0))
                  .PrepareCall(&context_, "/acceld.v1.Acceld/Execute", &queue_);
    stream_->StartCall(&started_);
  }

  ~ExecuteCall() {
    Cancel();
    for (v1::Events ignored; !closed_;) Next(absl::InfiniteDuration(), ignored);
    Drain(queue_);
  }

  void Write(const grpc::ByteBuffer& batch) { stream_->Write(batch, &written_); }

  Event Next(absl::Duration timeout, v1::Events& events) {
    void* tag = nullptr;
    bool ok = false;
    // Only now, so that it overlaps with the daemon's work on the next batch.
    if (std::exchange(read_due_, false)) stream_->Read(&incoming_, &incoming_);
    if (queue_.AsyncNext(&tag, &ok, DeadlineAfter(timeout)) != grpc::CompletionQueue::GOT_EVENT) {
      return Event::kNone;
    }
    // A write that fails leaves the reason to the read.
    if (tag == &written_) return ok ? Event::kWritten : Event::kNone;
    if (tag == &outcome_) {
      closed_ = true;
      return Event::kClosed;
    }
    if (!ok) {
      stream_->Finish(&outcome_, &outcome_);
      return Event::kNone;
    }
    const bool received = tag == &incoming_;
    if (received) events.Swap(&incoming_);
    read_due_ = true;
    return received ? Event::kReceived : Event::kNone;
  }

  const grpc::Status& outcome() const { return outcome_; }
  void Cancel() { context_.TryCancel(); }

 private:
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<grpc::ByteBuffer, v1::Events>> stream_;
  // The addresses of these four are the tags.
  char started_ = 0;
  char written_ = 0;
  v1::Events incoming_;
  grpc::Status outcome_;
  bool read_due_ = false;
  bool closed_ = false;
};

// Keeps each batch until the daemon has accepted it, to send it again on a new call.
class GrpcTransport final : public BatchTransport {
 public:
  GrpcTransport(Connection& connection, std::string_view token, absl::Duration reconnect_timeout)
      : connection_(connection),
        token_(token),
        reconnect_timeout_(reconnect_timeout),
        call_(std::make_unique<ExecuteCall>(connection, token)) {}

  bool Write(const v1::Batch& batch) override {
    grpc::ByteBuffer bytes;
    bool owned = false;
    grpc::SerializationTraits<v1::Batch>::Serialize(batch, &bytes, &owned);
    const absl::MutexLock lock(mutex_);
    unaccepted_.emplace_back().Swap(&bytes);
    owes_written_ = true;
    Pump();
    return false;
  }

  Event Next(absl::Duration timeout, v1::Events& events) override {
    if (!status_.ok()) return Event::kClosed;
    if (call_ == nullptr) return Reattach(timeout);
    // The daemon's greeting may have shown that it has the last batch already.
    if (std::exchange(just_greeted_, false) && FinishWrite()) return Event::kWritten;
    const Event event = call_->Next(timeout, events);
    if (event == Event::kClosed) return OnClosed();
    if (event == Event::kReceived) OnAccepted(events.accepted());
    if (event != Event::kWritten) return event;
    {
      const absl::MutexLock lock(mutex_);
      writing_ = false;
      Pump();
    }
    return FinishWrite() ? Event::kWritten : Event::kNone;
  }

  absl::Status status() const override { return status_; }
  bool recovering() const override { return recovering_.load(std::memory_order_relaxed); }

  void Cancel() override {
    const absl::MutexLock lock(mutex_);
    if (!cancelled_.HasBeenNotified()) cancelled_.Notify();
    if (call_ != nullptr) call_->Cancel();
  }

 private:
  void Pump() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!greeted_ || writing_ || sent_ == accepted_ + unaccepted_.size()) return;
    writing_ = true;
    call_->Write(unaccepted_[sent_++ - accepted_]);
  }

  // Returns whether the last Write has just been seen to its end.
  bool FinishWrite() {
    const absl::MutexLock lock(mutex_);
    if (writing_) return false;
    recovering_ = false;
    return std::exchange(owes_written_, false);
  }

  void OnAccepted(uint64_t sequence) {
    const absl::MutexLock lock(mutex_);
    for (; accepted_ < sequence && !unaccepted_.empty(); ++accepted_) unaccepted_.pop_front();
    // A batch of the old call may be accepted until the new one fences it, but no later.
    if (std::exchange(greeted_, true)) return;
    sent_ = accepted_;
    just_greeted_ = true;
    since_break_.reset();
    Pump();
  }

  Event OnClosed() {
    std::unique_ptr<ExecuteCall> call;
    {
      const absl::MutexLock lock(mutex_);
      call = std::move(call_);
      greeted_ = writing_ = false;
    }
    const absl::Status error = call->outcome().ok()
                                   ? Unavailable("the daemon ended the command stream")
                                   : connection_.Translate(call->outcome());
    // An earlier attachment of our own can arrive late, and fence a later one.
    const bool is_transient = IsBreak(call->outcome()) ||
                              (has_broken_ && ReasonOf(error) == v1::ERROR_REASON_STREAM_REPLACED);
    if (!since_break_) since_break_.emplace(reconnect_timeout_);
    if (!is_transient || since_break_->HasRunOut()) {
      status_ = error;
      return Event::kClosed;
    }
    recovering_ = has_broken_ = true;
    retry_at_ = MonotonicNow() + since_break_->Next();
    return Event::kNone;
  }

  Event Reattach(absl::Duration timeout) {
    cancelled_.WaitForNotificationWithTimeout(std::min(timeout, retry_at_ - MonotonicNow()));
    const absl::MutexLock lock(mutex_);
    if (cancelled_.HasBeenNotified()) {
      status_ = absl::CancelledError();
      return Event::kClosed;
    }
    if (MonotonicNow() >= retry_at_) call_ = std::make_unique<ExecuteCall>(connection_, token_);
    return Event::kNone;
  }

  Connection& connection_;
  const std::string token_;
  const absl::Duration reconnect_timeout_;
  absl::Notification cancelled_;
  std::atomic<bool> recovering_ = false;

  absl::Mutex mutex_;
  // Null between attachments. Only the thread in Next changes it, and may read it without the lock.
  std::unique_ptr<ExecuteCall> call_;
  // The batches after number `accepted_`. This call has had those up to `sent_`.
  std::deque<grpc::ByteBuffer> unaccepted_ ABSL_GUARDED_BY(mutex_);
  uint64_t accepted_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t sent_ ABSL_GUARDED_BY(mutex_) = 0;
  bool greeted_ ABSL_GUARDED_BY(mutex_) = false;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool owes_written_ ABSL_GUARDED_BY(mutex_) = false;

  // Only the thread in Next uses these.
  absl::Status status_;
  std::optional<Backoff> since_break_;
  absl::Time retry_at_;
  bool just_greeted_ = false;
  bool has_broken_ = false;
};

}  // namespace

std::unique_ptr<BatchTransport> Connection::Attach(std::string_view token,
                                                   absl::Duration reconnect_timeout) {
  return std::make_unique<GrpcTransport>(*this, token, reconnect_timeout);
}

}  // namespace acceld::internal
