// Addresses to listen on. Thread-safe.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace acceld::config {

struct HostPort {
  // Without the brackets of an IPv6 address.
  std::string host;
  int port = 0;
};

bool IsLoopback(const std::string& host);
absl::StatusOr<HostPort> ParseHostPort(std::string_view address);

// Refuses a malformed address and, unless `allow_remote`, anything that another host could reach.
absl::Status CheckListenAddress(const std::string& address, bool allow_remote);

// Listening replaces whatever socket is at a path, even a running daemon's.
absl::Status CheckVacant(const std::string& address);

}  // namespace acceld::config
