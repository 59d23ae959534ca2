#include "server/metrics/hosts.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstddef>
#include <fstream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace acceld::metrics {
namespace {

// None of these is delegated in the public DNS.
constexpr auto kPrivateDomains =
    std::to_array<std::string_view>({".localhost", ".local", ".internal", ".home.arpa", ".svc"});

// Without a port or a final dot, in lower case.
std::string NameIn(std::string_view host) {
  if (const size_t colon = host.rfind(':');
      colon != std::string_view::npos &&
      std::ranges::all_of(host.substr(colon + 1), absl::ascii_isdigit)) {
    host = host.substr(0, colon);
  }
  return absl::AsciiStrToLower(absl::StripSuffix(host, "."));
}

bool IsIpAddress(const std::string& name) {
  in6_addr address{};
  if (!name.starts_with('[') || !name.ends_with(']'))
    return inet_pton(AF_INET, name.c_str(), &address) == 1;
  // A zone may follow the address.
  return inet_pton(AF_INET6, name.substr(1, name.find_first_of("%]") - 1).c_str(), &address) == 1;
}

std::vector<std::vector<std::string>> WordsByLine(const char* path) {
  std::vector<std::vector<std::string>> lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::vector<std::string> words =
        absl::StrSplit(absl::AsciiStrToLower(line.substr(0, line.find('#'))),
                       absl::ByAnyChar(" \t"), absl::SkipEmpty());
    if (words.size() > 1) lines.push_back(std::move(words));
  }
  return lines;
}

std::vector<std::string> MachineNames() {
  std::array<char, HOST_NAME_MAX + 1> text{};
  gethostname(text.data(), text.size() - 1);
  const std::string own = absl::AsciiStrToLower(text.data());
  std::vector<std::string> names = {own};
  for (const auto& words : WordsByLine("/etc/hosts")) {
    if (std::ranges::count(words, own) > 0)
      names.insert(names.end(), words.begin() + 1, words.end());
  }
  for (const auto& words : WordsByLine("/etc/resolv.conf")) {
    if (words[0] != "search" && words[0] != "domain") continue;
    for (size_t i = 1; i < words.size(); ++i) names.push_back(absl::StrCat(own, ".", words[i]));
  }
  return names;
}

}  // namespace

Hosts::Hosts(const std::vector<std::string>& names) : own_{"", "localhost"} {
  for (const std::string& name : names) own_.insert(NameIn(name));
  for (const std::string& name : MachineNames()) own_.insert(NameIn(name));
}

HostKind Hosts::KindOf(std::string_view header) const {
  const std::string name = NameIn(header);
  if (own_.contains(name) || IsIpAddress(name)) return HostKind::kOwn;
  const auto ends_it = [&](std::string_view domain) { return name.ends_with(domain); };
  return name.find('.') == std::string::npos || std::ranges::any_of(kPrivateDomains, ends_it)
             ? HostKind::kPrivateNetwork
             : HostKind::kForeign;
}

}  // namespace acceld::metrics
