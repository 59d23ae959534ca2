#include "server/rpc/shared_memory/commands.h"

#include <poll.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "acceld/v1/command.pb.h"
#include "base/api/errors.h"
#include "base/bytes.h"
#include "base/ipc/ring_channel.h"
#include "base/ipc/shared_memory.h"
#include "base/ipc/shared_memory_transport.h"
#include "base/ipc/socket.h"
#include "base/os/spin.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/core/handlers/stream.h"
#include "server/core/session/stream_slot.h"

namespace acceld::rpc {
namespace {

// One thread runs it. Whichever thread has events writes them.
class RingStream : public std::enable_shared_from_this<RingStream> {
 public:
  RingStream(SharedMemory rings, Fd doorbell, Waker waker)
      : channel_(std::move(rings), std::move(doorbell), RingChannel::Side::kCreator,
                 shm::kMaxMessageBytes),
        waker_(std::move(waker)) {}

  // `answer` tells the client.
  void Run(const std::shared_ptr<core::Session>& session,
           absl::FunctionRef<absl::Status()> answer) {
    core::Stream stream(
        session,
        [weak = weak_from_this()] {
          if (const auto self = weak.lock()) self->Pump();
        },
        core::Transport::kSharedMemory);
    {
      const absl::MutexLock lock(mutex_);
      stream_ = &stream;
    }
    Pump();
    // Only now, or a client that cannot use the answer could have its gRPC stream fenced by this
    // one.
    absl::Status fault = answer();
    if (fault.ok()) fault = Serve(stream);
    const absl::MutexLock lock(mutex_);
    stream_ = nullptr;
    outcome_.Update(fault);
    if (!outcome_.ok()) Send(shm::kEnd, ToProto(outcome_));
    channel_.Close();
  }

 private:
  absl::Status Serve(core::Stream& stream) {
    std::array<pollfd, 1> woken = {{{waker_.fd(), POLLIN}}};
    SpinWindow spin;
    while (!ended_) {
      if (backlogged_) Pump();
      ASSIGN_OR_RETURN(bool active, TakeBatches(stream));
      if (spin.open()) active |= stream.PollWorkers();
      if (active) spin.Renew();
      if (active || spin.Continue(busy_)) continue;
      stream.StopPolling();
      if (!channel_.Sleep(woken,
                          can_accept_ ? RingChannel::Until::kInput : RingChannel::Until::kOthers))
        break;
      if (woken[0].revents != 0) waker_.Clear();
    }
    return absl::OkStatus();
  }

  // Returns whether anything came.
  absl::StatusOr<bool> TakeBatches(core::Stream& stream) {
    if (!can_accept_) return false;
    if (!pending_.empty()) {
      RETURN_IF_ERROR(Accept(stream, pending_.front()));
      pending_.pop_front();
      return true;
    }
    auto received = channel_.Receive([&](uint32_t type, std::string_view body) {
      if (type != shm::kBatch)
        return absl::DataLossError(absl::StrCat("a message has the type ", type));
      if (can_accept_ && pending_.empty()) return Accept(stream, body);
      pending_.emplace_back(body);
      return absl::OkStatus();
    });
    if (!absl::IsDataLoss(received.status())) return received;
    return InvalidArgument("the client has corrupted its ring: ", received.status().message());
  }

  absl::Status Accept(core::Stream& stream, std::string_view bytes) {
    auto* batch = google::protobuf::Arena::Create<v1::Batch>(&arena_);
    RETURN_IF_ERROR(batch->ParseFromString(bytes) ? stream.Accept(*batch)
                                                  : InvalidArgument("a batch cannot be parsed"));
    arena_.Reset();
    Pump();
    return absl::OkStatus();
  }

  // Writes the events, and notes what the stream's thread should do next. Any thread.
  void Pump() {
    const absl::MutexLock lock(mutex_);
    if (stream_ == nullptr) return;
    channel_.Flush();
    core::Stream::Status status;
    do {
      events_.Clear();
      // While the ring is full, events stay in the session's summary.
      status = stream_->Check(channel_.backlog() == 0 ? &events_ : nullptr);
      if (status.has_events) Send(shm::kEvents, events_);
    } while (status.has_events && !status.idle);
    outcome_.Update(status.ended);
    const bool was_backlogged = backlogged_.exchange(channel_.backlog() > 0);
    busy_ = !status.idle;
    ended_ = !outcome_.ok();
    const bool could_accept = can_accept_.exchange(status.can_accept);
    if (ended_ || could_accept != status.can_accept || (backlogged_ && !was_backlogged))
      waker_.Wake();
  }

  void Send(uint32_t type, const google::protobuf::MessageLite& message)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    shm::Frame(type, message, outgoing_);
    channel_.Send(outgoing_);
  }

  RingChannel channel_;
  const Waker waker_;
  std::atomic<bool> can_accept_ = true;
  std::atomic<bool> backlogged_ = false;
  std::atomic<bool> busy_ = false;
  std::atomic<bool> ended_ = false;

  // Only the stream's thread uses these. Most batches fit the block, and need no allocation.
  std::vector<char> arena_block_ = std::vector<char>(256 * kKiB);
  google::protobuf::Arena arena_{arena_block_.data(), arena_block_.size()};
  // Batches that were read together with the one that filled the session.
  std::deque<std::string> pending_;

  // Also guards the sending half of `channel_`.
  absl::Mutex mutex_;
  core::Stream* stream_ ABSL_GUARDED_BY(mutex_) = nullptr;
  absl::Status outcome_ ABSL_GUARDED_BY(mutex_);
  v1::Events events_ ABSL_GUARDED_BY(mutex_);
  std::string outgoing_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::Status ServeCommands(const std::shared_ptr<core::Session>& session, Fd socket) {
  ASSIGN_OR_RETURN(auto rings, SharedMemory::Create("acceld-commands", RingChannel::kMemorySize));
  ASSIGN_OR_RETURN(Waker waker, Waker::Create());
  const auto answer = [client = socket.get(), memory = rings.fd()] {
    return SendPacket(client, BytesOf(shm::Answer{}), std::array{memory});
  };
  std::make_shared<RingStream>(std::move(rings), std::move(socket), std::move(waker))
      ->Run(session, answer);
  return absl::OkStatus();
}

}  // namespace acceld::rpc
