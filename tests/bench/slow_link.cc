#include "tests/bench/slow_link.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <deque>

#include "absl/strings/numbers.h"
#include "base/clock.h"
#include "base/errors.h"
#include "base/status_macros.h"

namespace acceld::bench {
namespace {

sockaddr_in Loopback(uint16_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

// A socket that is accepted from it does not delay either.
Fd PromptSocket() {
  Fd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  return fd;
}

}  // namespace

absl::StatusOr<std::unique_ptr<SlowLink>> SlowLink::Start(const std::string& target,
                                                          absl::Duration round_trip) {
  uint32_t port = 0;
  if (!absl::SimpleAtoi(target.substr(target.rfind(':') + 1), &port))
    return InvalidArgument(target, " has no port");
  Fd listener = PromptSocket();
  sockaddr_in address = Loopback(0);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  if (bind(listener.get(), generic, size) != 0 || listen(listener.get(), SOMAXCONN) != 0 ||
      getsockname(listener.get(), generic, &size) != 0) {
    return SystemError("listen");
  }
  ASSIGN_OR_RETURN(Waker stopping, Waker::Create());
  auto link = std::make_unique<SlowLink>(std::move(stopping), round_trip / 2);
  link->address_ = absl::StrCat("127.0.0.1:", ntohs(address.sin_port));
  RETURN_IF_ERROR(link->threads_.Start([self = link.get(), listener = std::move(listener), port] {
    self->AcceptAll(listener, port);
  }));
  return link;
}

void SlowLink::AcceptAll(const Fd& listener, uint16_t target_port) {
  std::array<pollfd, 2> watched = {{{stopping_.fd(), POLLIN}, {listener.get(), POLLIN}}};
  while (poll(watched.data(), watched.size(), -1) > 0 && watched[0].revents == 0) {
    const auto near = std::make_shared<Fd>(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    const auto far = std::make_shared<Fd>(PromptSocket());
    const sockaddr_in target = Loopback(target_port);
    if (connect(far->get(), reinterpret_cast<const sockaddr*>(&target), sizeof(target)) != 0)
      continue;
    threads_.Start([this, near, far] { Carry(*near, *far); }).IgnoreError();
    threads_.Start([this, near, far] { Carry(*far, *near); }).IgnoreError();
  }
}

void SlowLink::Carry(const Fd& from, const Fd& to) const {
  std::deque<std::pair<absl::Time, std::string>> under_way;
  std::array<pollfd, 2> watched = {{{stopping_.fd(), POLLIN}, {from.get(), POLLIN}}};
  std::array<char, 65536> chunk;
  while (true) {
    for (; !under_way.empty() && under_way.front().first <= MonotonicNow(); under_way.pop_front()) {
      const std::string& bytes = under_way.front().second;
      if (send(to.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) < 0) return;
    }
    const timespec wait =
        absl::ToTimespec(under_way.empty() ? absl::Hours(1)
                                           : std::max(under_way.front().first - MonotonicNow(),
                                                      absl::ZeroDuration()));
    if (ppoll(watched.data(), watched.size(), &wait, nullptr) <= 0) continue;
    const ssize_t size = watched[0].revents != 0 ? 0 : read(from.get(), chunk.data(), chunk.size());
    if (size <= 0) break;
    under_way.emplace_back(MonotonicNow() + delay_, std::string(chunk.data(), size));
  }
  shutdown(to.get(), SHUT_WR);
}

}  // namespace acceld::bench
