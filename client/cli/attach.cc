#include "client/cli/attach.h"

#include <iostream>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "acceld/v1/session.pb.h"
#include "base/status_macros.h"

namespace acceld::cli {
namespace {

// The name by which this client reaches the daemon is one that its certificate has.
absl::StatusOr<std::string> HostInLink(const v1::AttachToken& token, const Client& client) {
  const std::string address = client.address();
  const std::string_view tcp = absl::StripPrefix(address, "tls:");
  if (!address.starts_with("unix:") && (token.tls() || token.host().empty()))
    return std::string(tcp.substr(0, tcp.rfind(':')));
  if (token.host().find(':') != std::string::npos) return absl::StrCat("[", token.host(), "]");
  if (!token.host().empty()) return token.host();
  ASSIGN_OR_RETURN(const v1::ServerInfo server, client.GetServerInfo());
  return server.hostname();
}

}  // namespace

absl::Status PrintAttachLink(const Client& client) {
  ASSIGN_OR_RETURN(const v1::AttachToken token, client.CreateAttachToken());
  ASSIGN_OR_RETURN(const std::string host, HostInLink(token, client));
  std::cout << (token.tls() ? "https://" : "http://") << host << ":" << token.port() << "/#"
            << token.token() << '\n'
            << std::flush;
  std::cerr
      << "Open that link in a browser, or give it to acceld-metal on a Mac. It works once, within "
      << absl::FormatDuration(absl::Seconds(token.lifetime().seconds()))
      << ".\nWhoever uses it will see the data of your tenant's work on their device.\n";
  return absl::OkStatus();
}

}  // namespace acceld::cli
