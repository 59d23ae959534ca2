#include "server/metrics/http.h"

#include <httplib.h>

#include <thread>

#include "absl/strings/str_cat.h"

namespace acceld::metrics {
namespace {

constexpr const char* kText = "text/plain; charset=utf-8";
constexpr const char* kMetricsText = "text/plain; version=0.0.4; charset=utf-8";

class HttplibServer final : public HttpServer {
 public:
  explicit HttplibServer(const Pages& pages) {
    server_.set_payload_max_length(4096);
    // One connection, one request, so that idle scrapers hold no thread.
    server_.set_keep_alive_max_count(1);
    // The library's default, SO_REUSEPORT, would let a second daemon share the port.
    server_.set_socket_options([](socket_t socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    });
    server_.Get("/", [pages](const httplib::Request&, httplib::Response& response) {
      response.set_header("Content-Security-Policy",
                          "default-src 'none'; style-src 'unsafe-inline'");
      response.set_content(pages.status(), "text/html; charset=utf-8");
    });
    server_.Get("/metrics", [pages](const httplib::Request&, httplib::Response& response) {
      response.set_content(pages.metrics(), kMetricsText);
    });
    // Never an error: a restart would end the sessions on sound devices, and free no stuck worker.
    server_.Get("/healthz", [pages](const httplib::Request&, httplib::Response& response) {
      const std::string trouble = pages.health().trouble;
      response.set_content(trouble.empty() ? "ok\n" : trouble, kText);
    });
    server_.Get("/readyz", [pages](const httplib::Request&, httplib::Response& response) {
      const auto [ready, trouble] = pages.health();
      response.status = ready ? httplib::OK_200 : httplib::ServiceUnavailable_503;
      response.set_content(ready ? "ok\n" : trouble.empty() ? "stopping\n" : trouble, kText);
    });
  }

  ~HttplibServer() override {
    server_.stop();
    if (thread_.joinable()) thread_.join();
  }

  bool Listen(const std::string& host, int port) {
    port_ = port == 0 ? server_.bind_to_any_port(host) : port;
    if (port_ < 0 || (port != 0 && !server_.bind_to_port(host, port))) return false;
    thread_ = std::thread([this] { server_.listen_after_bind(); });
    server_.wait_until_ready();
    return true;
  }

  int port() const override { return port_; }

 private:
  httplib::Server server_;
  int port_ = 0;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const std::string& host, int port,
                                                              const Pages& pages) {
  auto server = std::make_unique<HttplibServer>(pages);
  if (server->Listen(host, port)) return server;
  return absl::UnavailableError(
      absl::StrCat("cannot serve metrics on ", host, ":", port,
                   ": it is in use, not allowed, or not an address of this host"));
}

}  // namespace acceld::metrics
