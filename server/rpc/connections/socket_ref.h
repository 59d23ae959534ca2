// A socket that something else owns and may close at any time, after which its descriptor's number
// may stand for another file. Thread-safe.
#pragma once

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/types.h>

#include <array>

#include "base/os/file.h"

namespace acceld::rpc {

class SocketRef {
 public:
  explicit SocketRef(int fd) : fd_(fd), inode_(InodeOf(fd)) {}

  // What is read from it is about this socket only if IsOpen holds afterwards.
  int fd() const { return fd_; }
  bool IsOpen() const { return inode_ != 0 && InodeOf(fd_) == inode_; }

  // Those that have arrived, and that its owner has not read yet.
  int UnreadBytes() const {
    int count = 0;
    return IsOpen() && ioctl(fd_, FIONREAD, &count) == 0 ? count : 0;
  }

  // Its owner then sees the connection end, and closes it. With `discard`, it misses some of the
  // unread bytes, and not always the last ones.
  void ShutDown(bool discard) const {
    if (!IsOpen()) return;
    const Fd copy(fcntl(fd_, F_DUPFD_CLOEXEC, 0));
    if (InodeOf(copy.get()) != inode_ || shutdown(copy.get(), SHUT_RDWR) != 0) return;
    std::array<char, 65536> unread;
    while (discard && recv(copy.get(), unread.data(), unread.size(), MSG_DONTWAIT) > 0) {
    }
  }

 private:
  static ino_t InodeOf(int fd) {
    struct stat file{};
    return fstat(fd, &file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
  }

  int fd_;
  ino_t inode_;
};

}  // namespace acceld::rpc
