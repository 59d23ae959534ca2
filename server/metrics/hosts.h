// Judges the Host header of a request. A web page can point its own domain at this machine's
// address (DNS rebinding), and the browser then lets it read the answers; only that header shows
// it. Thread-safe.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace acceld::metrics {

enum class HostKind : uint8_t {
  // Anyone on the internet could own the name.
  kForeign,
  // Only a private network can resolve it: a service of Compose or Kubernetes, or a neighbour.
  kPrivateNetwork,
  // An IP address, localhost, or a name that the operator gave or that this machine has.
  kOwn,
};

class Hosts {
 public:
  // Adds this machine's names to `names`, from its own files and without asking DNS.
  explicit Hosts(const std::vector<std::string>& names);

  // `header` may have a port. It is empty for a probe that sends none, as no browser does.
  HostKind KindOf(std::string_view header) const;

 private:
  std::set<std::string> own_;
};

}  // namespace acceld::metrics
