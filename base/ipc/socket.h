// Unix sockets, packets that carry descriptors, and a descriptor that wakes a sleeping thread.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/os/file.h"

namespace acceld {

absl::StatusOr<std::pair<Fd, Fd>> PacketSocketPair();
absl::StatusOr<std::pair<Fd, Fd>> StreamSocketPair();

// A listener that does not block. It takes the place of any socket file at `path`.
// `type` is SOCK_STREAM or SOCK_SEQPACKET.
absl::StatusOr<Fd> ListenAt(const std::string& path, int type);
// Fails, instead of waiting, if the listener has too many callers.
absl::StatusOr<Fd> ConnectForPackets(const std::string& path);

struct Packet {
  std::string bytes;
  std::vector<Fd> descriptors;
};

// Never blocks: a peer that has stopped reading is an error. `bytes` is not empty.
absl::Status SendPacket(int socket, std::string_view bytes, std::span<const int> descriptors = {});
// Up to 4 KiB and 4 descriptors. Blocks until a packet comes; OutOfRange once the peer has gone.
absl::StatusOr<Packet> ReceivePacket(int socket);

// Messages of any size on a stream socket, each after its size. Both block. The second is false
// once the peer has gone, and for a message that is too large.
absl::Status SendSized(int socket, std::string_view message);
bool ReceiveSized(int socket, size_t max_size, std::string& message);

// Becomes readable on Wake, until Clear. Thread-safe.
class Waker {
 public:
  static absl::StatusOr<Waker> Create();
  int fd() const { return fd_.get(); }
  void Wake() const;
  void Clear() const;

 private:
  explicit Waker(Fd fd) : fd_(std::move(fd)) {}
  Fd fd_;
};

}  // namespace acceld
