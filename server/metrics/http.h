// Serves /metrics, /healthz and /readyz.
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

class HttpServer {
 public:
  // The functions are called from the server's threads until it is destroyed.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const std::string& host, int port,
                                                           std::function<std::string()> render,
                                                           const std::function<Health()>& health);
  virtual ~HttpServer() = default;

  virtual int port() const = 0;
};

}  // namespace acceld::metrics
