#include "server/config/address.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <system_error>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/ipc/shared_memory_transport.h"
#include "base/os/file.h"
#include "base/status_macros.h"

namespace acceld::config {
namespace {

absl::Status CheckSocketPath(std::string_view path) {
  constexpr size_t kMaxBytes = sizeof(sockaddr_un::sun_path) - 1;
  if (!path.empty() && path.size() <= kMaxBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the socket path \"", path, "\" must have 1 to ", kMaxBytes, " bytes"));
}

}  // namespace

bool IsLoopback(const std::string& host) {
  in_addr v4{};
  in6_addr v6{};
  if (inet_pton(AF_INET, host.c_str(), &v4) == 1) return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
  if (inet_pton(AF_INET6, host.c_str(), &v6) == 1) return IN6_IS_ADDR_LOOPBACK(&v6);
  return host == "localhost";
}

absl::StatusOr<HostPort> ParseHostPort(std::string_view address) {
  const size_t colon = address.rfind(':');
  HostPort result;
  if (colon == 0 || colon == std::string_view::npos ||
      !absl::SimpleAtoi(address.substr(colon + 1), &result.port) || result.port < 0 ||
      result.port > UINT16_MAX) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"", address, "\" is not an address such as 127.0.0.1:7420"));
  }
  result.host = absl::StripSuffix(absl::StripPrefix(address.substr(0, colon), "["), "]");
  return result;
}

absl::Status CheckVacant(const std::string& address) {
  if (!address.starts_with("unix:")) return absl::OkStatus();
  const std::string path(shm::SocketPath(address));
  std::error_code ignored;
  if (std::filesystem::exists(path, ignored) && !std::filesystem::is_socket(path, ignored)) {
    return absl::InvalidArgumentError(absl::StrCat(path, " exists, and is not a socket"));
  }
  sockaddr_un target{.sun_family = AF_UNIX};
  path.copy(target.sun_path, sizeof(target.sun_path) - 1);
  const Fd probe(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (connect(probe.get(), reinterpret_cast<const sockaddr*>(&target), sizeof(target)) == 0) {
    return absl::UnavailableError(absl::StrCat("another program is listening on ", path));
  }
  return absl::OkStatus();
}

absl::Status CheckListenAddress(const std::string& address, bool allow_remote) {
  if (address.starts_with("unix:")) return CheckSocketPath(shm::SocketPath(address));
  ASSIGN_OR_RETURN(const HostPort parsed, ParseHostPort(address));
  if (allow_remote || IsLoopback(parsed.host)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("whoever can reach ", address,
                   " could run any code as this user; give --config a file with tls and tenants, "
                   "and no anonymous, or pass --allow_insecure_remote if you trust that network"));
}

}  // namespace acceld::config
