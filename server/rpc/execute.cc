#include "server/rpc/execute.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "acceld/v1/command.pb.h"
#include "base/api/errors.h"
#include "base/grpc/grpc_support.h"
#include "base/os/spin.h"
#include "base/text.h"
#include "server/core/handlers/stream.h"
#include "server/core/session/session.h"
#include "server/rpc/calls/call_context.h"

namespace acceld::rpc {
namespace {

constexpr size_t kMaxBatchBytes = 4 * kMiB;
// Each lengthens the polling loop. The workers of any others are left to their links' threads.
constexpr size_t kMaxPolledStreams = 4;

class ExecuteCall;

// What the streams share. Only the queue's thread uses it.
struct Loop {
  core::Core& core;
  const Authenticator& authenticator;
  Service& service;
  grpc::ServerCompletionQueue& queue;
  // Streams, the request for the next one, and the dispatcher's request.
  size_t live = 1;
  // Streams that have sent a batch since the thread last slept. It polls their workers too.
  std::vector<ExecuteCall*> polled = {};
  // Where a batch is parsed, so that most need no allocation.
  std::vector<char> arena_block = std::vector<char>(512 * kKiB);
};

// Owns itself until gRPC has returned all its tags.
class ExecuteCall : public std::enable_shared_from_this<ExecuteCall> {
 public:
  struct Tag {
    ExecuteCall* call;
    void (ExecuteCall::*handler)(bool ok);
  };

  explicit ExecuteCall(Loop& loop) : loop_(loop), stream_(&context_) {}

  static void Listen(Loop& loop) {
    const auto call = std::make_shared<ExecuteCall>(loop);
    call->self_ = call;
    ++loop.live;
    call->context_.AsyncNotifyWhenDone(&call->done_);
    loop.service.RequestExecute(&call->context_, &call->stream_, &loop.queue, &loop.queue,
                                &call->attached_);
  }

  static void Deliver(const Tag& tag, bool ok) {
    const std::shared_ptr<ExecuteCall> call = tag.call->self_;
    (call.get()->*tag.handler)(ok);
    if (!call->Pump()) return;
    std::erase(call->loop_.polled, call.get());
    // Another thread may hold the call until after the server has gone.
    call->admission_.reset();
    call->self_ = nullptr;
    if (--call->loop_.live == 0) call->loop_.queue.Shutdown();
  }

  // Only of a stream that has sent a batch.
  core::Stream& attachment() const { return *attachment_; }
  bool busy() const { return busy_; }

 private:
  void OnAttached(bool ok) {
    if (!ok) {
      // The server is shutting down. A call that never began gets no done tag.
      const absl::MutexLock lock(mutex_);
      began_ = is_done_ = true;
      return;
    }
    Listen(loop_);
    Authenticator::Call& admission = admission_.emplace(loop_.authenticator, context_);
    const auto caller = admission.Authenticate();
    // A client that does not read can keep its refusal from leaving.
    if (!caller.ok()) admission.CountAsUnauthenticated();
    const auto session = caller.ok()
                             ? loop_.core.FindSession(*caller, Metadata(context_, kSessionKey))
                             : caller.status();
    std::unique_ptr<core::Stream> attachment;
    if (session.ok()) {
      attachment = std::make_unique<core::Stream>(
          *session,
          [weak = weak_from_this()] {
            if (const auto call = weak.lock()) call->Pump();
          },
          admission.peer().host.empty() ? core::Transport::kUnixSocket : core::Transport::kNetwork);
    }
    const absl::MutexLock lock(mutex_);
    if (attachment == nullptr) outcome_ = session.status();
    attachment_ = std::move(attachment);
    began_ = true;
  }

  void OnRead(bool ok) {
    const absl::Status status = ok ? Accept() : absl::OkStatus();
    const absl::MutexLock lock(mutex_);
    reading_ = false;
    client_finished_ = !ok;
    if (!status.ok() && !outcome_) outcome_ = status;
  }

  void OnWritten(bool ok) {
    const absl::MutexLock lock(mutex_);
    writing_ = false;
    if (!ok && !outcome_) outcome_ = absl::CancelledError();
  }

  void OnDone(bool) {
    const absl::MutexLock lock(mutex_);
    is_done_ = true;
  }

  absl::Status Accept() {
    if (incoming_.Length() > kMaxBatchBytes) {
      return InvalidArgument("a batch has ", incoming_.Length(), " bytes; the limit is ",
                             kMaxBatchBytes);
    }
    google::protobuf::Arena arena(loop_.arena_block.data(), loop_.arena_block.size());
    auto* batch = google::protobuf::Arena::Create<v1::Batch>(&arena);
    if (!grpc::SerializationTraits<v1::Batch>::Deserialize(&incoming_, batch).ok()) {
      return InvalidArgument("a batch cannot be parsed");
    }
    if (loop_.polled.size() < kMaxPolledStreams && std::ranges::count(loop_.polled, this) == 0) {
      loop_.polled.push_back(this);
    }
    return attachment_->Accept(*batch);
  }

  // Starts whatever can be started. Any thread. Returns whether the call is over.
  bool Pump() {
    const absl::MutexLock lock(mutex_);
    if (is_done_ || finishing_ || !began_) return began_ && is_done_ && !reading_ && !writing_;
    if (!outcome_) Exchange();
    if (outcome_ && !writing_) {
      finishing_ = writing_ = true;
      stream_.Finish(ToGrpc(*outcome_), &written_);
    }
    return false;
  }

  void Exchange() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    events_.Clear();
    const core::Stream::Status status =
        attachment_->Check(writing_ ? nullptr : &events_, client_finished_);
    busy_ = !status.idle;
    if (status.has_events) {
      grpc::ByteBuffer bytes;
      bool owned = false;
      grpc::SerializationTraits<v1::Events>::Serialize(events_, &bytes, &owned);
      writing_ = true;
      stream_.Write(bytes, &written_);
    }
    if (!status.ended.ok() || (client_finished_ && status.idle)) {
      outcome_ = status.ended;
    } else if (status.can_accept && !reading_ && !client_finished_) {
      reading_ = true;
      stream_.Read(&incoming_, &read_);
    }
  }

  Loop& loop_;
  std::shared_ptr<ExecuteCall> self_;
  grpc::ServerContext context_;
  grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer> stream_;
  std::optional<Authenticator::Call> admission_;
  grpc::ByteBuffer incoming_;
  Tag attached_{this, &ExecuteCall::OnAttached};
  Tag read_{this, &ExecuteCall::OnRead};
  Tag written_{this, &ExecuteCall::OnWritten};
  Tag done_{this, &ExecuteCall::OnDone};

  std::atomic<bool> busy_ = false;

  absl::Mutex mutex_;
  // Set once, by the queue's thread, which may then read it without the lock.
  std::unique_ptr<core::Stream> attachment_;
  v1::Events events_ ABSL_GUARDED_BY(mutex_);
  // What the stream ends with, once that is known.
  std::optional<absl::Status> outcome_ ABSL_GUARDED_BY(mutex_);
  bool began_ ABSL_GUARDED_BY(mutex_) = false;
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool client_finished_ ABSL_GUARDED_BY(mutex_) = false;
  bool finishing_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_done_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

void ServeStreams(core::Core& core, const Authenticator& authenticator, Service& service,
                  Dispatcher& dispatcher, grpc::ServerCompletionQueue& queue) {
  Loop loop{core, authenticator, service, queue};
  ExecuteCall::Listen(loop);
  dispatcher.Listen(queue);
  SpinWindow spin;
  while (true) {
    void* tag = nullptr;
    bool ok = false;
    const bool polling = spin.Continue(std::ranges::any_of(loop.polled, &ExecuteCall::busy));
    for (const ExecuteCall* call : loop.polled) {
      if (!polling) {
        call->attachment().StopPolling();
      } else if (call->attachment().PollWorkers()) {
        spin.Renew();
      }
    }
    if (!polling) loop.polled.clear();
    const gpr_timespec deadline =
        polling ? gpr_inf_past(GPR_CLOCK_MONOTONIC) : gpr_inf_future(GPR_CLOCK_MONOTONIC);
    const auto next = queue.AsyncNext(&tag, &ok, deadline);
    if (next == grpc::CompletionQueue::SHUTDOWN) return;
    if (next == grpc::CompletionQueue::TIMEOUT) continue;
    if (tag != &dispatcher) {
      ExecuteCall::Deliver(*static_cast<ExecuteCall::Tag*>(tag), ok);
      spin.Renew();
    } else if (ok) {
      dispatcher.Dispatch();
      dispatcher.Listen(queue);
    } else if (--loop.live == 0) {
      queue.Shutdown();
    }
  }
}

}  // namespace acceld::rpc
