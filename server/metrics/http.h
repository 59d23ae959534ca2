// Serves the status page, /metrics, /healthz and /readyz.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace acceld::metrics {

// Who asks. The owner is the daemon's own Unix user or root, on this host.
enum class Viewer : uint8_t { kStranger, kOwner };

struct Health {
  bool ready = false;
  // What needs an operator, in lines. Empty when all is well.
  std::string trouble;
};

// They are called from the server's threads until it is destroyed.
struct Pages {
  std::function<std::string()> metrics;
  std::function<std::string(Viewer)> status;
  std::function<Health()> health;
};

class HttpServer {
 public:
  // It refuses a request for a public DNS name, unless that is this machine's or one of `names`.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const std::string& host, int port,
                                                           std::vector<std::string> names,
                                                           const Pages& pages);
  virtual ~HttpServer() = default;

  virtual int port() const = 0;
};

}  // namespace acceld::metrics
