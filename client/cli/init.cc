#include "client/cli/init.h"

#include <sys/stat.h>
#include <sys/types.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstddef>
#include <filesystem>
#include <iostream>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "absl/strings/substitute.h"
#include "base/api/errors.h"
#include "base/crypto.h"
#include "base/os/file.h"
#include "base/os/output_file.h"
#include "base/status_macros.h"
#include "client/cli/certificates.h"

namespace acceld::cli {
namespace {

constexpr std::string_view kConfigText =
    R"(# docs/security.md has every key. SIGHUP applies changes to tenants and tls.
listen: ["$0:$1"]
tls:
  certificate: server.pem
  key: server.key
tenants:
  # Each person or service gets a section like this, with a token from `accelctl token`.
  first:
    $2
)";

constexpr std::string_view kInstructions =
    R"text(Wrote acceld.yaml, server.pem, server.key, ca.pem and client.token in $0

Start the daemon on this machine:
  acceld --config $1

Copy ca.pem and client.token to the other machine, and keep the token secret. Then, in their folder:
  export ACCELD_ADDRESS=$2 ACCELD_TLS_CA="$$PWD/ca.pem" ACCELD_TOKEN="$$(cat client.token)"
  accelctl devices
  python -c 'import acceld; print(acceld.connect().device())'
)text";

struct NewFile {
  std::string_view name;
  std::string contents;
  mode_t mode = 0644;
};

std::string NewToken() { return "acceld_" + RandomHex(32); }

std::string ConfigLineFor(std::string_view token) {
  return absl::StrCat("tokens: [\"sha256:", absl::BytesToHexString(Sha256(token)), "\"]");
}

std::string ShellWord(std::string_view text) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("/._-:", c);
  };
  if (std::ranges::all_of(text, is_plain)) return std::string(text);
  return absl::StrCat("'", absl::StrReplaceAll(text, {{"'", R"('\'')"}}), "'");
}

bool IsIpv6(std::string_view host) { return absl::StrContains(host, ':'); }

// Without the brackets of an IPv6 address, or the final dot of a name.
std::vector<std::string> HostsOf(const InitOptions& options) {
  std::vector<std::string> hosts;
  for (std::string_view host : options.hosts) {
    if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
    hosts.emplace_back(absl::StripSuffix(host, "."));
  }
  if (!hosts.empty()) return hosts;
  std::array<char, HOST_NAME_MAX + 1> own{};
  gethostname(own.data(), own.size() - 1);
  return {own.data()};
}

absl::Status WriteNewFiles(const std::filesystem::path& folder, const std::vector<NewFile>& files) {
  std::error_code error;
  if (std::filesystem::create_directories(folder, error))
    std::filesystem::permissions(folder, std::filesystem::perms::owner_all, error);
  if (error) return InvalidArgument("cannot create ", folder.native(), ": ", error.message());
  std::vector<OutputFile> drafts;
  for (const auto& [name, contents, mode] : files) {
    auto draft = OutputFile::Create(folder / name,
                                    {.existing = OutputOptions::Existing::kRefuse, .mode = mode});
    if (absl::IsAlreadyExists(draft.status())) {
      return InvalidArgument((folder / name).native(),
                             " exists already, so nothing was written; name another folder");
    }
    RETURN_IF_ERROR(draft.ok() ? draft->Write(contents) : draft.status());
    drafts.push_back(*std::move(draft));
  }
  for (size_t done = 0; done < drafts.size(); ++done) {
    const absl::Status status = drafts[done].Commit();
    if (status.ok()) continue;
    for (size_t i = 0; i < done; ++i) std::filesystem::remove(folder / files[i].name, error);
    return status;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Init(const InitOptions& options) {
  if (options.folder.empty()) return InvalidArgument("the folder's name is empty");
  const std::filesystem::path folder = std::filesystem::absolute(options.folder);
  std::vector<std::string> hosts = HostsOf(options);
  const std::string address =
      absl::StrCat("tls:", IsIpv6(hosts[0]) ? "[" + hosts[0] + "]" : hosts[0], ":", options.port);
  const char* interfaces = std::ranges::any_of(hosts, IsIpv6) ? "[::]" : "0.0.0.0";
  // For clients on this machine, and through a tunnel.
  for (const char* own : {"localhost", "127.0.0.1", "::1"}) {
    if (std::ranges::count(hosts, own) == 0) hosts.emplace_back(own);
  }
  ASSIGN_OR_RETURN(const Certificates tls, MakeCertificates(hosts));
  const std::string token = NewToken();
  const std::string config =
      absl::Substitute(kConfigText, interfaces, options.port, ConfigLineFor(token));
  RETURN_IF_ERROR(WriteNewFiles(folder, {{"server.key", tls.key, 0600},
                                         {"client.token", token + "\n", 0600},
                                         {"server.pem", tls.certificate},
                                         {"ca.pem", tls.authority},
                                         {"acceld.yaml", config}}));
  std::cout << absl::Substitute(kInstructions, ShellWord(folder.native()),
                                ShellWord((folder / "acceld.yaml").native()), ShellWord(address));
  return absl::OkStatus();
}

absl::Status PrintToken() {
  constexpr mode_t kOthers = S_IRWXG | S_IRWXO;
  struct stat output{};
  if (fstat(STDOUT_FILENO, &output) == 0 && S_ISREG(output.st_mode) &&
      (output.st_mode & kOthers) != 0 && fchmod(STDOUT_FILENO, output.st_mode & S_IRWXU) != 0) {
    return absl::ErrnoToStatus(errno, "cannot make the token's file private; write it to your own");
  }
  const std::string token = NewToken();
  RETURN_IF_ERROR(WithContext(WriteAll(STDOUT_FILENO, token + "\n"), "cannot print the token"));
  std::cerr << "In the tenant's section of the daemon's config file:\n    " << ConfigLineFor(token)
            << '\n';
  return absl::OkStatus();
}

}  // namespace acceld::cli
