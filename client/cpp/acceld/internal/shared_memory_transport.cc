#include "acceld/internal/shared_memory_transport.h"

#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <filesystem>
#include <system_error>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "acceld/v1/command.pb.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/bytes.h"
#include "base/clock.h"
#include "base/ipc/ring_channel.h"
#include "base/ipc/socket.h"
#include "base/os/process.h"
#include "base/status_macros.h"

namespace acceld::internal {
namespace {

constexpr absl::Duration kAnswerTimeout = absl::Seconds(10);
// How long polling may go without looking whether the daemon is still there.
constexpr absl::Duration kHangUpCheckInterval = absl::Milliseconds(10);

class RingTransport final : public BatchTransport {
 public:
  RingTransport(std::string path, SharedMemory rings, Fd doorbell)
      : path_(std::move(path)),
        channel_(std::move(rings), std::move(doorbell), RingChannel::Side::kPeer,
                 shm::kMaxMessageBytes) {}

  bool Write(const v1::Batch& batch) override {
    const absl::MutexLock lock(mutex_);
    shm::Frame(shm::kBatch, batch, outgoing_);
    // Set first: the daemon's signal that the ring has space may come before Send returns.
    writing_ = true;
    channel_.Send(outgoing_);
    writing_ = channel_.backlog() > 0;
    return !writing_;
  }

  Event Next(absl::Duration timeout, v1::Events& events) override {
    if (writing_ && FinishWrite()) return Event::kWritten;
    if (arrived_.empty() && status_.ok() && !Receive()) Pause(timeout);
    if (arrived_.empty()) return status_.ok() ? Event::kNone : Event::kClosed;
    const bool parsed = events.ParseFromString(arrived_.front());
    arrived_.pop_front();
    if (parsed) return Event::kReceived;
    status_.Update(Internal("the daemon's events cannot be parsed"));
    return Event::kClosed;
  }

  absl::Status status() const override { return status_; }
  void Cancel() override { channel_.Close(); }

 private:
  bool FinishWrite() {
    const absl::MutexLock lock(mutex_);
    if (!channel_.Flush() || channel_.backlog() > 0) return false;
    writing_ = false;
    return true;
  }

  // Returns whether any bytes had come.
  bool Receive() {
    const auto received = channel_.Receive([this](uint32_t type, std::string_view body) {
      if (type == shm::kEvents) {
        arrived_.emplace_back(body);
        return absl::OkStatus();
      }
      v1::Error error;
      return error.ParseFromString(body) ? FromProto(error) : Internal("an unreadable error");
    });
    status_.Update(received.status());
    return received.value_or(false);
  }

  void Pause(absl::Duration timeout) {
    if (!status_.ok()) return;
    const absl::Time now = MonotonicNow();
    if (timeout <= absl::ZeroDuration() && now < next_check_) return;
    next_check_ = now + kHangUpCheckInterval;
    const absl::Duration wait = std::clamp(timeout, absl::ZeroDuration(), absl::Hours(1));
    const auto millis = absl::ToInt64Milliseconds(absl::Ceil(wait, absl::Milliseconds(1)));
    if (channel_.Sleep({}, RingChannel::Until::kInput, static_cast<int>(millis))) return;
    while (Receive()) {
    }
    status_.Update(
        Unavailable("cannot reach acceld: it has closed the shared-memory socket ", path_));
  }

  const std::string path_;
  RingChannel channel_;
  // Also guards the sending half of `channel_`.
  absl::Mutex mutex_;
  std::string outgoing_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> writing_ = false;

  // Only the thread in Next uses these.
  std::deque<std::string> arrived_;
  absl::Status status_;
  absl::Time next_check_;
};

}  // namespace

std::unique_ptr<SharedMemoryTransport> SharedMemoryTransport::Find(const Endpoint& endpoint,
                                                                   std::string_view session_token) {
  std::error_code error;
  const std::string socket = std::filesystem::canonical(shm::SocketPath(endpoint.target), error);
  std::string path = shm::TransportPath(socket);
  struct stat daemon{};
  struct stat beside{};
  // In a folder such as /tmp, another user could have put something there to collect tokens.
  if (error || stat(socket.c_str(), &daemon) != 0 || lstat(path.c_str(), &beside) != 0 ||
      daemon.st_uid != beside.st_uid) {
    return nullptr;
  }
  return std::make_unique<SharedMemoryTransport>(std::move(path),
                                                 absl::StrCat(session_token, " ", endpoint.token));
}

absl::StatusOr<SharedMemoryTransport::Grant> SharedMemoryTransport::Ask(
    const shm::Request& request) const {
  ASSIGN_OR_RETURN(Fd socket, ConnectForPackets(path_));
  RETURN_IF_ERROR(SendPacket(socket.get(), absl::StrCat(BytesOf(request), tokens_)));
  if (!WaitReadable(socket.get(), MonotonicNow() + kAnswerTimeout)) return Unavailable("no answer");
  ASSIGN_OR_RETURN(Packet packet, ReceivePacket(socket.get()));
  const auto answer = ReadAt<shm::Answer>(packet.bytes, 0);
  if (!answer || packet.descriptors.size() != 1) return Unavailable("a strange answer");
  return Grant{std::move(socket), std::move(packet.descriptors[0]), answer->offset};
}

absl::StatusOr<std::unique_ptr<BatchTransport>> SharedMemoryTransport::Attach() const {
  ASSIGN_OR_RETURN(Grant grant, Ask({.purpose = shm::Purpose::kCommands}));
  ASSIGN_OR_RETURN(auto rings,
                   SharedMemory::Attach(std::move(grant.memory), RingChannel::kMemorySize));
  return std::make_unique<RingTransport>(path_, std::move(rings), std::move(grant.socket));
}

absl::StatusOr<MemoryWindow> SharedMemoryTransport::Map(uint64_t mapping, uint64_t size) const {
  ASSIGN_OR_RETURN(const Grant grant, Ask({.purpose = shm::Purpose::kMapping, .mapping = mapping}));
  return MemoryWindow::Map(grant.memory.get(), grant.offset, size);
}

}  // namespace acceld::internal
