// The Unix user at the other end of a TCP connection within this host. Thread-safe.
//
// That is the user who made the other socket, so a tunnel or a proxy counts as whoever runs it.
// The answer is empty for another host or network namespace, and once the other end has closed.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

namespace acceld {

struct TcpEnd {
  // Numeric, and without brackets: "127.0.0.1", "::1" or "::ffff:127.0.0.1".
  std::string host;
  int port = 0;
};

// Where to look. Some kernels and sandboxes lack sock_diag; /proc/net costs a scan of all sockets.
enum class SocketTable : uint8_t { kFastest, kProc };

// `local` is the caller's own end. If that connection has been reset, the answer may be about a
// later one between the same ports, so use it only to decide what to send back.
std::optional<uid_t> TcpPeerUser(const TcpEnd& local, const TcpEnd& peer,
                                 SocketTable table = SocketTable::kFastest);
// The same for a connected socket. The answer is always about that very connection.
std::optional<uid_t> TcpPeerUser(int socket, SocketTable table = SocketTable::kFastest);

// A socket's ends, with an IPv4 address in its own form. Empty unless it is a TCP socket.
std::optional<TcpEnd> LocalEnd(int socket);
std::optional<TcpEnd> PeerEnd(int socket);

// The user's name, or else its number. It may wait for a directory service.
std::string UserName(uid_t user);

}  // namespace acceld
