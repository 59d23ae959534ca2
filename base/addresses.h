// Turns what a user wrote into the addresses of single daemons. Thread-safe.
#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <string>
#include <string_view>
#include <vector>

namespace acceld {

struct NodeAddress {
  // As gRPC takes it.
  std::string target;
  // The HOST:PORT that it was looked up by, which a certificate must match. Empty if it was not.
  std::string authority;
};

// Whether a list has a "tls:" address. Then all are taken so, lest a slip send a token in the open.
bool AsksForTls(std::string_view list);

// `list` has commas between addresses. A host's name gives all of its addresses, so that every
// connection to one of them reaches the same daemon. It may wait for DNS; a name that DNS does not
// know is left for gRPC to report.
std::vector<NodeAddress> ResolveNodes(std::string_view list);

// "127.0.0.1:7420" or "[::1]:7420". Empty for another family.
std::string FormatSocketAddress(const sockaddr& address, socklen_t size);

}  // namespace acceld
