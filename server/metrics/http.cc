#include "server/metrics/http.h"

#include <httplib.h>
#include <sys/socket.h>
#include <sys/types.h>
#include <unistd.h>

#include <cstddef>
#include <ctime>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "base/ipc/socket.h"
#include "base/os/file.h"
#include "base/os/peer_user.h"
#include "base/status_macros.h"
#include "server/metrics/connections.h"
#include "server/metrics/hosts.h"

namespace acceld::metrics {
namespace {

constexpr const char* kText = "text/plain; charset=utf-8";
constexpr const char* kMetricsText = "text/plain; version=0.0.4; charset=utf-8";

constexpr const char* kForeignHost =
    "This is not one of the daemon's host names. Use its IP address, or add the name to its "
    "--metrics_hosts.\n";

// A request that has arrived already, and an answer that is sent later.
class MemoryStream final : public httplib::Stream {
 public:
  explicit MemoryStream(std::string_view request) : request_(request) {}

  std::string TakeAnswer() { return std::move(answer_); }

  bool is_readable() const override { return true; }
  bool wait_readable() const override { return true; }
  bool wait_writable() const override { return true; }
  ssize_t read(char* bytes, size_t size) override {
    size = request_.copy(bytes, size);
    request_.remove_prefix(size);
    return static_cast<ssize_t>(size);
  }
  ssize_t write(const char* bytes, size_t size) override {
    answer_.append(bytes, size);
    return static_cast<ssize_t>(size);
  }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  socket_t socket() const override { return INVALID_SOCKET; }
  time_t duration() const override { return 0; }

 private:
  std::string_view request_;
  std::string answer_;
};

bool IsHealthCheck(std::string_view request) {
  const std::string_view path = request.substr(request.find(' ') + 1);
  return path.starts_with("/healthz") || path.starts_with("/readyz");
}

// The library binds, parses and routes. Its own loop is not used, since that holds a thread for
// each connection.
class HttplibServer final : public HttpServer, private httplib::Server {
 public:
  HttplibServer(const std::vector<std::string>& names, const Pages& pages) : hosts_(names) {
    set_payload_max_length(4096);
    set_default_headers({{"Cache-Control", "no-store"}, {"X-Content-Type-Options", "nosniff"}});
    // The library's default, SO_REUSEPORT, would let a second daemon share the port.
    set_socket_options([](socket_t socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    });
    set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
      if (KindOfHost(request) != HostKind::kForeign) return HandlerResponse::Unhandled;
      response.status = httplib::Forbidden_403;
      response.set_content(kForeignHost, kText);
      return HandlerResponse::Handled;
    });
    Get("/", [this, pages](const httplib::Request& request, httplib::Response& response) {
      response.set_header("Content-Security-Policy",
                          "default-src 'none'; style-src 'unsafe-inline'");
      response.set_content(pages.status(ViewerOf(request)), "text/html; charset=utf-8");
    });
    Get("/metrics", [pages](const httplib::Request&, httplib::Response& response) {
      response.set_content(pages.metrics(), kMetricsText);
    });
    // Never an error: a restart would end the sessions on sound devices, and free no stuck worker.
    Get("/healthz", [pages](const httplib::Request&, httplib::Response& response) {
      const std::string trouble = pages.health().trouble;
      response.set_content(trouble.empty() ? "ok\n" : trouble, kText);
    });
    Get("/readyz", [pages](const httplib::Request&, httplib::Response& response) {
      const auto [ready, trouble] = pages.health();
      response.status = ready ? httplib::OK_200 : httplib::ServiceUnavailable_503;
      response.set_content(ready ? "ok\n" : trouble.empty() ? "stopping\n" : trouble, kText);
    });
  }

  absl::Status Listen(const std::string& host, int port) {
    ASSIGN_OR_RETURN(Waker waker, Waker::Create());
    port_ = port == 0 ? bind_to_any_port(host) : port;
    if (port_ < 0 || (port != 0 && !bind_to_port(host, port))) {
      return absl::UnavailableError(
          absl::StrCat("cannot serve metrics on ", host, ":", port,
                       ": it is in use, not allowed, or not an address of this host"));
    }
    connections_.emplace(
        Fd(svr_sock_), std::move(waker),
        Connections::Handler{IsHealthCheck, std::bind_front(&HttplibServer::Answer, this)});
    return absl::OkStatus();
  }

  int port() const override { return port_; }

 private:
  std::string Answer(int socket, std::string_view request) {
    MemoryStream stream(request);
    const TcpEnd local = LocalEnd(socket).value_or(TcpEnd());
    const TcpEnd peer = PeerEnd(socket).value_or(TcpEnd());
    bool closed = false;
    process_request(stream, peer.host, peer.port, local.host, local.port, /*close_connection=*/true,
                    closed, nullptr);
    return stream.TakeAnswer();
  }

  HostKind KindOfHost(const httplib::Request& request) const {
    return request.get_header_value_count("Host") > 1
               ? HostKind::kForeign
               : hosts_.KindOf(request.get_header_value("Host"));
  }

  Viewer ViewerOf(const httplib::Request& request) const {
    // A neighbour may have pointed a private name here, and a proxy asks for someone else.
    if (KindOfHost(request) != HostKind::kOwn || request.has_header("Forwarded") ||
        request.has_header("X-Forwarded-For") || request.has_header("Via")) {
      return Viewer::kStranger;
    }
    const auto user = TcpPeerUser({request.local_addr, request.local_port},
                                  {request.remote_addr, request.remote_port});
    return user == 0U || user == geteuid() ? Viewer::kOwner : Viewer::kStranger;
  }

  const Hosts hosts_;
  int port_ = 0;
  std::optional<Connections> connections_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const std::string& host, int port,
                                                              std::vector<std::string> names,
                                                              const Pages& pages) {
  names.push_back(host);
  auto server = std::make_unique<HttplibServer>(names, pages);
  RETURN_IF_ERROR(server->Listen(host, port));
  return server;
}

}  // namespace acceld::metrics
