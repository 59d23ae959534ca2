#include "base/ipc/socket.h"

#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/types.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <system_error>

#include "absl/log/check.h"
#include "base/bytes.h"

namespace acceld {
namespace {

constexpr size_t kMaxPacketBytes = 4096;
constexpr size_t kMaxDescriptors = 4;

struct alignas(cmsghdr) ControlSpace {
  std::array<char, CMSG_SPACE(kMaxDescriptors * sizeof(int))> bytes;
};

// `attach` is bind or connect.
absl::StatusOr<Fd> SocketAt(const std::string& path, int type,
                            int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof(address.sun_path)) return absl::ErrnoToStatus(ENAMETOOLONG, path);
  path.copy(address.sun_path, path.size());
  Fd fd(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!fd.valid() ||
      attach(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    return absl::ErrnoToStatus(errno, path);
  }
  return fd;
}

absl::StatusOr<std::pair<Fd, Fd>> SocketPair(int type) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return absl::ErrnoToStatus(errno, "socketpair");
  return std::pair(Fd(ends[0]), Fd(ends[1]));
}

bool ReceiveAll(int socket, std::span<char> bytes) {
  while (!bytes.empty()) {
    const ssize_t got = recv(socket, bytes.data(), bytes.size(), MSG_WAITALL);
    if (got == 0 || (got < 0 && errno != EINTR)) return false;
    if (got > 0) bytes = bytes.subspan(got);
  }
  return true;
}

}  // namespace

absl::StatusOr<Fd> ListenAt(const std::string& path, int type) {
  if (std::error_code ignored; std::filesystem::is_socket(path, ignored)) unlink(path.c_str());
  auto fd = SocketAt(path, type, bind);
  if (fd.ok() && listen(fd->get(), SOMAXCONN) != 0) return absl::ErrnoToStatus(errno, path);
  return fd;
}

absl::StatusOr<Fd> ConnectForPackets(const std::string& path) {
  return SocketAt(path, SOCK_SEQPACKET, connect);
}

absl::StatusOr<std::pair<Fd, Fd>> PacketSocketPair() { return SocketPair(SOCK_SEQPACKET); }

absl::StatusOr<std::pair<Fd, Fd>> StreamSocketPair() { return SocketPair(SOCK_STREAM); }

absl::Status SendSized(int socket, std::string_view message) {
  const auto size = static_cast<uint32_t>(message.size());
  std::array<std::string_view, 2> parts = {BytesOf(size), message};
  while (parts[0].size() + parts[1].size() > 0) {
    std::array<iovec, 2> data = {{{const_cast<char*>(parts[0].data()), parts[0].size()},
                                  {const_cast<char*>(parts[1].data()), parts[1].size()}}};
    const msghdr header{.msg_iov = data.data(), .msg_iovlen = data.size()};
    const ssize_t sent = sendmsg(socket, &header, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return absl::ErrnoToStatus(errno, "sendmsg");
    const size_t done = std::max<ssize_t>(sent, 0);
    const size_t of_first = std::min(done, parts[0].size());
    parts[0].remove_prefix(of_first);
    parts[1].remove_prefix(done - of_first);
  }
  return absl::OkStatus();
}

bool ReceiveSized(int socket, size_t max_size, std::string& message) {
  uint32_t size = 0;
  if (!ReceiveAll(socket, {reinterpret_cast<char*>(&size), sizeof(size)}) || size > max_size)
    return false;
  message.resize(size);
  return ReceiveAll(socket, message);
}

absl::Status SendPacket(int socket, std::string_view bytes, std::span<const int> descriptors) {
  CHECK_LE(descriptors.size(), kMaxDescriptors);
  iovec data{const_cast<char*>(bytes.data()), bytes.size()};
  ControlSpace control{};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  if (!descriptors.empty()) {
    message.msg_control = &control;
    message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    std::memcpy(CMSG_DATA(header), descriptors.data(), descriptors.size_bytes());
  }
  if (sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
    return absl::ErrnoToStatus(errno, "sendmsg");
  }
  return absl::OkStatus();
}

absl::StatusOr<Packet> ReceivePacket(int socket) {
  std::array<char, kMaxPacketBytes> bytes;
  iovec data{bytes.data(), bytes.size()};
  ControlSpace control{};
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = &control,
                 .msg_controllen = sizeof(control)};
  ssize_t size = 0;
  do {
    size = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
  } while (size < 0 && errno == EINTR);
  if (size < 0 && errno != ECONNRESET) return absl::ErrnoToStatus(errno, "recvmsg");

  Packet packet;
  for (cmsghdr* header = size < 0 ? nullptr : CMSG_FIRSTHDR(&message); header != nullptr;
       header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS) continue;
    for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= header->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(header) + at, sizeof(fd));
      packet.descriptors.emplace_back(fd);
    }
  }
  if (size <= 0) return absl::OutOfRangeError("the peer has closed the socket");
  packet.bytes.assign(bytes.data(), size);
  return packet;
}

absl::StatusOr<Waker> Waker::Create() {
  Fd fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!fd.valid()) return absl::ErrnoToStatus(errno, "eventfd");
  return Waker(std::move(fd));
}

void Waker::Wake() const { eventfd_write(fd(), 1); }

void Waker::Clear() const {
  eventfd_t count = 0;
  eventfd_read(fd(), &count);
}

}  // namespace acceld
