// Serves the status page, /metrics, /healthz and /readyz.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace acceld::metrics {

struct Health {
  bool ready = false;
  // What needs an operator, in lines. Empty when all is well.
  std::string trouble;
};

// They are called from the server's threads until it is destroyed.
struct Pages {
  std::function<std::string()> metrics;
  std::function<std::string()> status;
  std::function<Health()> health;
};

class HttpServer {
 public:
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const std::string& host, int port,
                                                           const Pages& pages);
  virtual ~HttpServer() = default;

  virtual int port() const = 0;
};

}  // namespace acceld::metrics
