// Makes the TLS files of a new daemon, with OpenSSL. Thread-safe.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace acceld::cli {

// All in PEM. The authority's own key is thrown away, so it vouches for this daemon and no other.
struct Certificates {
  std::string authority;
  std::string certificate;
  std::string key;
};

// They last ten years. Each host is a DNS name or an IP address.
absl::StatusOr<Certificates> MakeCertificates(const std::vector<std::string>& hosts);

}  // namespace acceld::cli
