#include "server/rpc/connections/tcp.h"

#include <linux/tcp.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <set>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "base/addresses.h"
#include "base/os/peer_user.h"

namespace acceld::rpc {
namespace {

constexpr int kIdleSeconds = 5;
constexpr int kProbeIntervalSeconds = 2;
constexpr int kProbes = 5;
constexpr uint32_t kSilenceMillis = 1000 * (kIdleSeconds + kProbes * kProbeIntervalSeconds);

void SetOption(int socket, int level, int option, int value) {
  setsockopt(socket, level, option, &value, sizeof(value));
}

// An error is an errno.
int Listen(const addrinfo& address, Fd& listener) {
  listener = Fd(socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!listener.valid()) return errno;
  SetOption(listener.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (address.ai_family == AF_INET6) SetOption(listener.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  // The kernel lowers the backlog to its own limit.
  const bool listening = bind(listener.get(), address.ai_addr, address.ai_addrlen) == 0 &&
                         listen(listener.get(), UINT16_MAX) == 0;
  return listening ? 0 : errno;
}

// Null for a `host` means loopback. It passes over addresses that this host cannot have.
absl::StatusOr<std::vector<Fd>> ListenOnEach(const char* host, int port) {
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host, "0", &wanted, &first); error != 0)
    return absl::NotFoundError(gai_strerror(error));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<Fd> listeners;
  std::set<std::string> seen;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    if (!seen.insert(FormatSocketAddress(*each->ai_addr, each->ai_addrlen)).second) continue;
    // Both families have their port in the same place.
    reinterpret_cast<sockaddr_in*>(each->ai_addr)->sin_port = htons(port);
    Fd listener;
    const int error = Listen(*each, listener);
    if (error == EAFNOSUPPORT || error == EADDRNOTAVAIL) continue;
    if (error != 0) {
      return absl::UnavailableError(error == EADDRINUSE ? "it is in use"
                                                        : std::generic_category().message(error));
    }
    port = LocalEnd(listener.get()).value_or(TcpEnd()).port;
    listeners.push_back(std::move(listener));
  }
  if (listeners.empty()) return absl::NotFoundError("it is not an address of this host");
  return listeners;
}

}  // namespace

absl::StatusOr<std::vector<Fd>> ListenOnPort(const std::string& host, int port) {
  if (host != "0.0.0.0" && host != "::")
    return ListenOnEach(host == "localhost" ? nullptr : host.c_str(), port);
  auto both = ListenOnEach("::", port);
  if (absl::IsNotFound(both.status())) return ListenOnEach("0.0.0.0", port);
  return both;
}

void TuneConnection(int socket) {
  SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPIDLE, kIdleSeconds);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPINTVL, kProbeIntervalSeconds);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPCNT, kProbes);
  SetOption(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
}

TcpProgress ProgressOf(int socket) {
  tcp_info info{};
  socklen_t size = sizeof(info);
  if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return {};
  // A full window is probed ever more rarely, so a long silence alone means nothing.
  const bool asked_again =
      info.tcpi_probes >= 2 ||
      (info.tcpi_retransmits >= 2 && info.tcpi_last_data_sent < info.tcpi_last_ack_recv);
  return {info.tcpi_bytes_received, asked_again && info.tcpi_last_ack_recv > kSilenceMillis};
}

}  // namespace acceld::rpc
