// Where a daemon is, and what a client shows it. Plain data.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace acceld {
struct Credentials;
}  // namespace acceld

namespace acceld::internal {

struct Endpoint {
  // In PEM. Any may be empty.
  struct Tls {
    std::string ca;
    std::string certificate;
    std::string key;
  };

  // Fills in the defaults, and reads the files.
  static absl::StatusOr<Endpoint> Resolve(std::string_view address, const Credentials& given);

  // As the user wrote it, or in a Connection as in a NodeAddress.
  std::string target;
  std::string authority;
  std::optional<Tls> tls;
  std::string token;
};

}  // namespace acceld::internal
