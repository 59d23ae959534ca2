#include "tests/support/proxy.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/types.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <deque>
#include <random>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/api/errors.h"
#include "base/clock.h"
#include "base/status_macros.h"

namespace acceld::test {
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

absl::StatusOr<std::unique_ptr<Proxy>> Proxy::Start(const std::string& target,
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
  auto link = std::make_unique<Proxy>(std::move(stopping), round_trip / 2);
  link->address_ = absl::StrCat("127.0.0.1:", ntohs(address.sin_port));
  RETURN_IF_ERROR(link->threads_.Start([self = link.get(), listener = std::move(listener), port] {
    self->AcceptAll(listener, port);
  }));
  return link;
}

void Proxy::AcceptAll(const Fd& listener, uint16_t target_port) {
  std::array<pollfd, 2> watched = {{{stopping_.fd(), POLLIN}, {listener.get(), POLLIN}}};
  uint32_t seeds = 0;
  while (poll(watched.data(), watched.size(), -1) > 0 && watched[0].revents == 0) {
    const auto near = std::make_shared<Fd>(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    const auto far = std::make_shared<Fd>(PromptSocket());
    const sockaddr_in target = Loopback(target_port);
    if (connect(far->get(), reinterpret_cast<const sockaddr*>(&target), sizeof(target)) != 0)
      continue;
    threads_.Start([this, near, far, seed = ++seeds] { Carry(*near, *far, seed); }).IgnoreError();
    threads_.Start([this, near, far, seed = ++seeds] { Carry(*far, *near, seed); }).IgnoreError();
  }
}

void Proxy::Carry(const Fd& from, const Fd& to, uint32_t seed) {
  std::mt19937_64 random(seed);
  const uint64_t fate = random();
  uint64_t carried = 0;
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
    const uint64_t within = cut_within_.load();
    if (within > 0) carried += size;
    if (within > 0 && carried > fate % within) {
      ++cuts_;
      // The sender learns of it first. Some of its last bytes still arrive, and perhaps late.
      shutdown(from.get(), SHUT_RDWR);
      absl::SleepFor(absl::Microseconds(random() % 2 * (random() % 5000)));
      send(to.get(), chunk.data(), random() % 2 == 0 ? size : random() % size, MSG_NOSIGNAL);
      shutdown(to.get(), SHUT_RDWR);
      return;
    }
    under_way.emplace_back(MonotonicNow() + delay_, std::string(chunk.data(), size));
  }
  shutdown(to.get(), SHUT_WR);
}

}  // namespace acceld::test
