#include "base/os/peer_user.h"

#include <arpa/inet.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pwd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <span>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/os/file.h"
#include "base/text.h"

namespace acceld {
namespace {

// An IPv4 address is in its mapped form.
struct Address {
  bool is_v4() const { return IN6_IS_ADDR_V4MAPPED(&host); }
  bool is_loopback() const {
    return is_v4() ? host.s6_addr[12] == IN_LOOPBACKNET : IN6_IS_ADDR_LOOPBACK(&host);
  }
  // Its 32-bit words, as a socket of `family` has them.
  std::span<const uint32_t> Words(int family) const {
    return std::span(host.s6_addr32).last(family == AF_INET ? 1 : 4);
  }

  in6_addr host{};
  uint16_t port = 0;
};

std::optional<Address> Parse(const TcpEnd& end) {
  std::string host = end.host.substr(0, end.host.find('%'));
  if (host.find(':') == std::string::npos) host = "::ffff:" + host;
  Address address{.port = static_cast<uint16_t>(end.port)};
  if (inet_pton(AF_INET6, host.c_str(), &address.host) != 1) return std::nullopt;
  return address;
}

// A socket that no process has any more reads as root's, with no inode. A listener, or a socket
// that is still connecting, may have the right port and yet be another connection's.
std::optional<uid_t> OwnerIfConnected(uint32_t state, uint64_t inode, uid_t user) {
  const bool connected =
      state == TCP_ESTABLISHED || state == TCP_FIN_WAIT1 || state == TCP_FIN_WAIT2;
  return connected && inode != 0 ? std::optional(user) : std::nullopt;
}

struct DiagReply {
  nlmsghdr header;
  union {
    inet_diag_msg socket;
    int error;
  };
};

std::optional<DiagReply> AskKernel(const inet_diag_req_v2& query, uint16_t flags) {
  const struct {
    nlmsghdr header;
    inet_diag_req_v2 query;
  } request{{.nlmsg_len = sizeof(request), .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = flags},
            query};
  const Fd link(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  DiagReply reply{};
  // The kernel has answered by the time that send returns.
  if (send(link.get(), &request, sizeof(request), 0) < 0 ||
      recv(link.get(), &reply, sizeof(reply), MSG_DONTWAIT) < 0) {
    return std::nullopt;
  }
  return reply;
}

// A lookup gives the same error without the kernel's tcp_diag as for a socket that does not exist.
// A listing of no sockets tells them apart.
bool HasSockDiag() {
  const auto reply = AskKernel({.sdiag_family = AF_INET, .sdiag_protocol = IPPROTO_TCP},
                               NLM_F_REQUEST | NLM_F_DUMP);
  return reply && reply->header.nlmsg_type == NLMSG_DONE && reply->error == 0;
}

// With AF_INET it also finds an IPv6 socket that has mapped addresses.
std::optional<uid_t> OwnerBySockDiag(const Address& from, const Address& to) {
  inet_diag_req_v2 query{.sdiag_family = static_cast<uint8_t>(from.is_v4() ? AF_INET : AF_INET6),
                         .sdiag_protocol = IPPROTO_TCP,
                         .id = {.idiag_sport = htons(from.port),
                                .idiag_dport = htons(to.port),
                                .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
  std::ranges::copy(from.Words(query.sdiag_family), query.id.idiag_src);
  std::ranges::copy(to.Words(query.sdiag_family), query.id.idiag_dst);
  const auto reply = AskKernel(query, NLM_F_REQUEST);
  if (!reply || reply->header.nlmsg_type != SOCK_DIAG_BY_FAMILY) return std::nullopt;
  const inet_diag_msg& found = reply->socket;
  return OwnerIfConnected(found.idiag_state, found.idiag_inode, found.idiag_uid);
}

std::string ProcForm(const Address& address, int family) {
  std::string text;
  for (const uint32_t word : address.Words(family)) absl::StrAppendFormat(&text, "%08X", word);
  return absl::StrFormat("%s:%04X", text, address.port);
}

std::optional<uid_t> OwnerInProcFile(const Address& from, const Address& to, int family) {
  const std::string ends = absl::StrCat(" ", ProcForm(from, family), " ", ProcForm(to, family));
  std::ifstream table(family == AF_INET ? "/proc/net/tcp" : "/proc/net/tcp6");
  for (std::string line; std::getline(table, line);) {
    if (line.find(ends) == std::string::npos) continue;
    const std::vector<std::string_view> fields = absl::StrSplit(line, ' ', absl::SkipEmpty());
    uint32_t state = 0;
    uid_t user = 0;
    uint64_t inode = 0;
    if (fields.size() > 9 && absl::SimpleHexAtoi(fields[3], &state) &&
        absl::SimpleAtoi(fields[7], &user) && absl::SimpleAtoi(fields[9], &inode) &&
        OwnerIfConnected(state, inode, user)) {
      return user;
    }
  }
  return std::nullopt;
}

std::optional<uid_t> OwnerByProc(const Address& from, const Address& to) {
  // A listing can skip a line while other sockets come and go.
  for (int attempt = 0; attempt < 2; ++attempt) {
    for (const int family : {AF_INET, AF_INET6}) {
      if (family == AF_INET && !from.is_v4()) continue;
      if (const auto user = OwnerInProcFile(from, to, family)) return user;
    }
  }
  return std::nullopt;
}

// `ask` is getsockname or getpeername.
std::optional<TcpEnd> EndOf(int socket, int (*ask)(int, sockaddr*, socklen_t*)) {
  union {
    sockaddr any;
    sockaddr_in v4;
    sockaddr_in6 v6;
  } address{.v6 = {}};
  socklen_t size = sizeof(address);
  if (ask(socket, &address.any, &size) != 0) return std::nullopt;
  std::array<char, INET6_ADDRSTRLEN> host{};
  if (address.any.sa_family == AF_INET) {
    inet_ntop(AF_INET, &address.v4.sin_addr, host.data(), host.size());
    return TcpEnd{host.data(), ntohs(address.v4.sin_port)};
  }
  if (address.any.sa_family != AF_INET6) return std::nullopt;
  const Address v6{address.v6.sin6_addr};
  const int family = v6.is_v4() ? AF_INET : AF_INET6;
  inet_ntop(family, v6.Words(family).data(), host.data(), host.size());
  return TcpEnd{host.data(), ntohs(address.v6.sin6_port)};
}

}  // namespace

std::optional<uid_t> TcpPeerUser(const TcpEnd& local, const TcpEnd& peer, SocketTable table) {
  const auto to = Parse(local);
  const auto from = Parse(peer);
  if (!to || !from || to->is_v4() != from->is_v4()) return std::nullopt;
  // A connection to one of the host's own addresses comes from that address.
  if (!from->is_loopback() && !to->is_loopback() && !IN6_ARE_ADDR_EQUAL(&from->host, &to->host))
    return std::nullopt;
  static const bool has_sock_diag = HasSockDiag();
  return has_sock_diag && table == SocketTable::kFastest ? OwnerBySockDiag(*from, *to)
                                                         : OwnerByProc(*from, *to);
}

std::optional<uid_t> TcpPeerUser(int socket, SocketTable table) {
  const auto local = LocalEnd(socket);
  const auto peer = PeerEnd(socket);
  if (!local || !peer) return std::nullopt;
  const auto user = TcpPeerUser(*local, *peer, table);
  // While this socket is connected, no other connection can have its ports.
  pollfd ended{socket, POLLRDHUP};
  return poll(&ended, 1, 0) == 0 ? user : std::nullopt;
}

std::optional<TcpEnd> LocalEnd(int socket) { return EndOf(socket, getsockname); }

std::optional<TcpEnd> PeerEnd(int socket) { return EndOf(socket, getpeername); }

std::string UserName(uid_t user) {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> space;
  getpwuid_r(user, &entry, space.data(), space.size(), &found);
  return found == nullptr ? absl::StrCat(user) : PrintableLine(entry.pw_name, 64);
}

}  // namespace acceld
