#include "base/ipc/ring_channel.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace acceld {
namespace {

constexpr size_t kCapacity = size_t{1} << 20;
// Bounds how long one Receive keeps its thread from other duties.
constexpr size_t kMaxReceiveBytes = size_t{32} << 10;

}  // namespace

// A side sets its flag and then looks at the other's cursor, while the other moves its cursor and
// then looks at the flag. Sequential consistency makes at least one of them notice.
struct RingChannel::Ring {
  alignas(64) std::atomic<uint64_t> written;
  alignas(64) std::atomic<uint64_t> read;
  alignas(64) std::atomic<uint32_t> reader_sleeps;
  alignas(64) std::atomic<uint32_t> writer_wants_space;
  alignas(64) std::array<char, kCapacity> bytes;
};

const size_t RingChannel::kMemorySize = 2 * sizeof(Ring);

RingChannel::RingChannel(SharedMemory memory, Fd doorbell, Side side, size_t max_message_size)
    : memory_(std::move(memory)),
      doorbell_(std::move(doorbell)),
      max_message_size_(max_message_size),
      out_(reinterpret_cast<Ring*>(memory_.data())[side == Side::kCreator ? 0 : 1]),
      in_(reinterpret_cast<Ring*>(memory_.data())[side == Side::kCreator ? 1 : 0]) {}

void RingChannel::RingDoorbell() const {
  // If the socket is full, the peer has been woken already.
  send(doorbell_.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

size_t RingChannel::Write(std::string_view bytes) {
  // A peer that lies about its cursor only starves or garbles its own input.
  const auto space = [this] { return kCapacity - std::min(written_ - known_read_, kCapacity); };
  if (space() < bytes.size()) {
    out_.writer_wants_space.store(1);
    known_read_ = out_.read.load();
  }
  const size_t size = std::min(space(), bytes.size());
  if (size == 0) return 0;
  const size_t start = written_ % kCapacity;
  const size_t first = std::min(size, kCapacity - start);
  std::memcpy(&out_.bytes[start], bytes.data(), first);
  std::memcpy(out_.bytes.data(), bytes.data() + first, size - first);
  written_ += size;
  out_.written.store(written_);
  if (out_.reader_sleeps.load() != 0 && out_.reader_sleeps.exchange(0) != 0) RingDoorbell();
  return size;
}

void RingChannel::Send(std::string_view messages) {
  if (backlog() == 0) messages.remove_prefix(Write(messages));
  backlog_ += messages;
}

bool RingChannel::Flush() {
  if (backlog() == 0) return false;
  const size_t size = Write(std::string_view(backlog_).substr(backlog_start_));
  backlog_start_ += size;
  if (backlog_start_ >= backlog()) {
    backlog_ = backlog_.substr(std::exchange(backlog_start_, 0));
  }
  return size > 0;
}

absl::StatusOr<bool> RingChannel::Receive(Handler handler) {
  const uint64_t read = read_.load(std::memory_order_relaxed);
  // The first bytes then travel between the cores together with the cursor, not after it.
  __builtin_prefetch(&in_.bytes[read % kCapacity]);
  const uint64_t waiting = in_.written.load(std::memory_order_acquire) - read;
  if (waiting == 0) return false;
  if (waiting > kCapacity) return absl::DataLossError("the ring's cursor is out of range");
  const size_t size = std::min(waiting, kMaxReceiveBytes);
  const size_t start = read % kCapacity;
  const size_t first = std::min(size, kCapacity - start);
  received_.append(&in_.bytes[start], first).append(in_.bytes.data(), size - first);
  read_.store(read + size, std::memory_order_relaxed);
  in_.read.store(read + size);
  if (in_.writer_wants_space.load() != 0 && in_.writer_wants_space.exchange(0) != 0) RingDoorbell();

  std::string_view rest = received_;
  while (const auto header = ReadAt<MessageHeader>(rest, 0)) {
    if (header->size > max_message_size_) {
      return absl::DataLossError(absl::StrCat("a message claims ", header->size, " bytes"));
    }
    if (rest.size() - sizeof(MessageHeader) < header->size) break;
    RETURN_IF_ERROR(handler(header->type, rest.substr(sizeof(MessageHeader), header->size)));
    rest.remove_prefix(sizeof(MessageHeader) + header->size);
  }
  received_.erase(0, received_.size() - rest.size());
  return true;
}

void RingChannel::Close() const { shutdown(doorbell_.get(), SHUT_RDWR); }

bool RingChannel::Sleep(std::span<pollfd> others, Until until, int timeout_millis) {
  absl::InlinedVector<pollfd, 8> all(others.begin(), others.end());
  all.push_back({.fd = doorbell_.get(), .events = POLLIN});
  for (pollfd& entry : all) entry.revents = 0;
  const bool for_input = until == Until::kInput;
  if (for_input) in_.reader_sleeps.store(1);
  const bool due = until == Until::kNow || (for_input && in_.written.load() != read_.load());
  poll(all.data(), all.size(), due ? 0 : timeout_millis);
  if (for_input) in_.reader_sleeps.store(0);
  std::copy_n(all.begin(), others.size(), others.begin());
  char ring = 0;
  return all.back().revents == 0 || recv(doorbell_.get(), &ring, 1, MSG_DONTWAIT) > 0;
}

}  // namespace acceld
