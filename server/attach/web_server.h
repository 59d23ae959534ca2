// Serves the page that lends a browser's GPU, and the WebSockets of agents. Each connection has a
// thread. Those that have not been admitted are few, and get little time and memory.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/config/address.h"
#include "server/config/tls_files.h"

namespace acceld::attach {

// It lasts while Site::serve runs.
class WebSocket {
 public:
  virtual ~WebSocket() = default;

  // The subprotocols that the peer has offered.
  virtual const std::vector<std::string>& offers() const = 0;
  // The peer's IP address.
  virtual const std::string& peer() const = 0;
  // Lifts the limits on a stranger's connection.
  virtual void Admit() = 0;
  // False at the end. For the thread that serves it.
  virtual bool Receive(std::string& message) = 0;
  // These three are for any thread.
  virtual bool SendText(std::string_view text) = 0;
  virtual bool SendBytes(std::string_view bytes) = 0;
  // Ends the connection, and so every call that waits for it.
  virtual void Cut() = 0;
};

struct Site {
  std::string_view page;
  std::string_view script;
  // Is given each WebSocket whose Origin is the site's own. The first offer is the one accepted.
  std::function<void(WebSocket&)> serve;
};

class WebServer {
 public:
  static absl::StatusOr<std::unique_ptr<WebServer>> Start(
      const config::HostPort& address, const std::optional<config::TlsFiles>& tls, Site site);
  // Cuts every connection, and waits for their threads.
  virtual ~WebServer() = default;

  virtual int port() const = 0;
  // For a server that has TLS. Thread-safe.
  virtual void ReplaceTls(const config::TlsFiles& tls) = 0;
};

}  // namespace acceld::attach
