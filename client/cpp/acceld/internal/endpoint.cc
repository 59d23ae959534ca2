#include "acceld/internal/endpoint.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "acceld/client.h"
#include "base/addresses.h"
#include "base/api/errors.h"
#include "base/os/file.h"
#include "base/status_macros.h"
#include "base/version.h"

namespace acceld::internal {
namespace {

std::string GivenOr(std::string_view given, const char* variable) {
  const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return std::string(given.empty() && value != nullptr ? value : given);
}

absl::StatusOr<std::string> ReadPem(std::string_view given, const char* variable) {
  const std::string path = GivenOr(given, variable);
  if (path.empty()) return "";
  ASSIGN_OR_RETURN(std::string text, ReadFile(path));
  if (text.find("-----BEGIN ") == std::string::npos) return InvalidArgument(path, " is not in PEM");
  return text;
}

}  // namespace

absl::StatusOr<Endpoint> Endpoint::Resolve(std::string_view address, const Credentials& given) {
  Endpoint endpoint{.target = GivenOr(address, "ACCELD_ADDRESS"),
                    .token = GivenOr(given.token, "ACCELD_TOKEN")};
  if (endpoint.target.empty()) endpoint.target = kDefaultAddress;
  absl::StripAsciiWhitespace(&endpoint.token);
  if (!std::ranges::all_of(endpoint.token, absl::ascii_isgraph)) {
    return InvalidArgument("the token has spaces, or characters that are not ASCII");
  }
  if (!AsksForTls(endpoint.target)) {
    if (given.ca_file.empty() && given.certificate_file.empty() && given.key_file.empty())
      return endpoint;
    return InvalidArgument("TLS files were given, but the address is not tls:HOST:PORT");
  }
  Tls& tls = endpoint.tls.emplace();
  ASSIGN_OR_RETURN(tls.ca, ReadPem(given.ca_file, "ACCELD_TLS_CA"));
  ASSIGN_OR_RETURN(tls.certificate, ReadPem(given.certificate_file, "ACCELD_TLS_CERTIFICATE"));
  ASSIGN_OR_RETURN(tls.key, ReadPem(given.key_file, "ACCELD_TLS_KEY"));
  if (tls.certificate.empty() != tls.key.empty())
    return InvalidArgument("a certificate and its key go together");
  return endpoint;
}

}  // namespace acceld::internal
