// Messages between two processes, through a pair of byte rings in shared memory. While both sides
// are busy it makes no system call; a socket wakes a side that sleeps. Each side distrusts the
// other: it keeps its own cursors, and copies a message out before looking at it.
//
// One thread at a time may send (Send, Flush, backlog), and one receive (the rest).
#pragma once

#include <poll.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "base/ipc/shared_memory.h"
#include "base/os/file.h"

namespace acceld {

struct MessageHeader {
  uint32_t type;
  uint32_t size;
};

// Frames the concatenation of `parts` as one message, for RingChannel::Send.
template <typename... Parts>
void AppendMessage(std::string& out, uint32_t type, const Parts&... parts) {
  out += BytesOf(MessageHeader{type, static_cast<uint32_t>((parts.size() + ... + 0))});
  (out.append(parts), ...);
}

class RingChannel {
 public:
  enum class Side : uint8_t { kCreator, kPeer };
  using Handler = absl::FunctionRef<absl::Status(uint32_t type, std::string_view body)>;

  // The size of the shared memory, which starts as zeros.
  static const size_t kMemorySize;

  // `doorbell` is one end of a PacketSocketPair. A received message may have `max_message_size`.
  RingChannel(SharedMemory memory, Fd doorbell, Side side, size_t max_message_size);

  // Never blocks: what does not fit is kept, and a later Flush moves it on.
  void Send(std::string_view messages);
  // Call it after Sleep and from time to time. Returns whether any bytes moved.
  bool Flush();
  size_t backlog() const { return backlog_.size() - backlog_start_; }

  // Handles some of the messages that have arrived, and returns whether any bytes had. After an
  // error, the handler's or the peer's, the channel is of no further use.
  absl::StatusOr<bool> Receive(Handler handler);
  // What Sleep waits for, besides its descriptors and space for the backlog.
  enum class Until : uint8_t { kNow, kInput, kOthers };
  // Returns false if the peer has closed its end. It may run while another thread receives.
  bool Sleep(std::span<pollfd> others, Until until = Until::kInput, int timeout_millis = -1);

  // Ends both sides' Sleep, now and from now on. Any thread.
  void Close() const;

 private:
  struct Ring;

  size_t Write(std::string_view bytes);
  void RingDoorbell() const;

  const SharedMemory memory_;
  const Fd doorbell_;
  const size_t max_message_size_;
  Ring& out_;
  Ring& in_;

  alignas(64) uint64_t written_ = 0;
  // The peer's cursor as last seen. Looking costs a cache miss, so it waits until space is short.
  uint64_t known_read_ = 0;
  std::string backlog_;
  size_t backlog_start_ = 0;

  alignas(64) std::atomic<uint64_t> read_ = 0;
  std::string received_;
};

}  // namespace acceld
