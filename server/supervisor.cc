#include "server/supervisor.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "absl/log/log.h"
#include "absl/strings/numbers.h"
#include "base/addresses.h"

namespace acceld {
namespace {

constexpr int kFirstPassedFd = 3;

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread exists yet.
std::string TakeVariable(const char* name) {
  const char* value = std::getenv(name);
  std::string text = value != nullptr ? value : "";
  unsetenv(name);
  return text;
}
// NOLINTEND(concurrency-mt-unsafe)

int TakeNumber(const char* name, int fallback) {
  int number = 0;
  return absl::SimpleAtoi(TakeVariable(name), &number) ? number : fallback;
}

int SocketOption(const Fd& socket, int option) {
  int value = 0;
  socklen_t size = sizeof(value);
  getsockopt(socket.get(), SOL_SOCKET, option, &value, &size);
  return value;
}

// As --listen has it. Empty for one that it cannot have.
std::string AddressOf(const Fd& socket) {
  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);
  auto& address = reinterpret_cast<sockaddr&>(storage);
  if (getsockname(socket.get(), &address, &size) != 0) return "";
  if (address.sa_family != AF_UNIX) return FormatSocketAddress(address, size);
  const std::string path = reinterpret_cast<sockaddr_un&>(storage).sun_path;
  return path.empty() ? "" : "unix:" + path;
}

}  // namespace

Supervisor::Supervisor() : notify_path_(TakeVariable("NOTIFY_SOCKET")) {
  if (notify_path_.starts_with('@')) notify_path_[0] = '\0';
  int64_t micros = 0;
  const bool watched = absl::SimpleAtoi(TakeVariable("WATCHDOG_USEC"), &micros) && micros > 0;
  if (TakeNumber("WATCHDOG_PID", getpid()) == getpid() && watched)
    watchdog_interval_ = absl::Microseconds(micros) / 3;
  const int count = TakeNumber("LISTEN_FDS", 0);
  TakeVariable("LISTEN_FDNAMES");
  if (TakeNumber("LISTEN_PID", 0) != getpid()) return;
  for (int index = 0; index < count; ++index) Inherit(Fd(kFirstPassedFd + index));
}

void Supervisor::Inherit(Fd socket) {
  const std::string address = AddressOf(socket);
  if (address.empty() || SocketOption(socket, SO_ACCEPTCONN) == 0) {
    LOG(WARNING) << "ignoring descriptor " << socket.get() << ": it listens on no port or path";
    return;
  }
  fcntl(socket.get(), F_SETFD, FD_CLOEXEC);
  if (SocketOption(socket, SO_TYPE) == SOCK_STREAM) addresses_.push_back(address);
  sockets_[address] = std::move(socket);
}

void Supervisor::Notify(std::string_view state) const {
  sockaddr_un target{.sun_family = AF_UNIX};
  if (notify_path_.empty() || notify_path_.size() > sizeof(target.sun_path)) return;
  const size_t length = notify_path_.copy(target.sun_path, sizeof(target.sun_path));
  const Fd sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sendto(sender.get(), state.data(), state.size(), MSG_DONTWAIT | MSG_NOSIGNAL,
         reinterpret_cast<const sockaddr*>(&target), offsetof(sockaddr_un, sun_path) + length);
}

}  // namespace acceld
