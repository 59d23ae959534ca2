// The contents of the daemon's TLS files, in PEM.
#pragma once

#include <string>

#include "absl/status/status.h"

namespace acceld::config {

struct TlsFiles {
  bool operator==(const TlsFiles&) const = default;

  // Its own, and then any intermediate ones.
  std::string certificate;
  std::string key;
  // The authorities for clients' certificates. Empty if none is asked for.
  std::string client_ca;
  // Those for other daemons'. Empty for the system's.
  std::string peer_ca;
};

// gRPC would take bad files, and then fail every handshake.
absl::Status CheckTls(const TlsFiles& files);

}  // namespace acceld::config
