#include "base/addresses.h"

#include <netdb.h>

#include <algorithm>
#include <array>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace acceld {
namespace {

std::vector<std::string_view> ItemsOf(std::string_view list) {
  std::vector<std::string_view> items = absl::StrSplit(list, ',', absl::SkipWhitespace());
  for (std::string_view& item : items) item = absl::StripAsciiWhitespace(item);
  return items;
}

// Nothing for what is not NAME:PORT.
std::vector<std::string> LookUp(std::string_view address) {
  const std::vector<std::string> parts = absl::StrSplit(address, ':');
  if (parts.size() != 2 || parts[0] == "unix" || parts[0] == "localhost") return {};
  const addrinfo wanted{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (getaddrinfo(parts[0].c_str(), parts[1].c_str(), &wanted, &first) != 0) return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<std::string> found;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next)
    found.push_back(FormatSocketAddress(*each->ai_addr, each->ai_addrlen));
  return found;
}

}  // namespace

bool AsksForTls(std::string_view list) {
  return std::ranges::any_of(ItemsOf(list), [](auto item) { return item.starts_with("tls:"); });
}

std::vector<NodeAddress> ResolveNodes(std::string_view list) {
  std::vector<NodeAddress> nodes;
  for (std::string_view item : ItemsOf(list)) {
    if (absl::ConsumePrefix(&item, "tls:")) absl::ConsumePrefix(&item, "//");
    std::vector<std::string> targets = LookUp(item);
    if (targets.empty()) targets.emplace_back(item);
    for (const std::string& target : targets) {
      if (std::ranges::count(nodes, target, &NodeAddress::target) == 0)
        nodes.push_back({target, std::string(target == item ? "" : item)});
    }
  }
  return nodes;
}

std::string FormatSocketAddress(const sockaddr& address, socklen_t size) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if ((address.sa_family != AF_INET && address.sa_family != AF_INET6) ||
      getnameinfo(&address, size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return "";
  }
  return address.sa_family == AF_INET ? absl::StrCat(host.data(), ":", port.data())
                                      : absl::StrCat("[", host.data(), "]:", port.data());
}

}  // namespace acceld
