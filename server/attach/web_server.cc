#include "server/attach/web_server.h"

#include <fcntl.h>
#include <httplib.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/types.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <deque>
#include <set>
#include <thread>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "base/ipc/socket.h"
#include "base/os/file.h"
#include "base/os/peer_user.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "base/thread_group.h"
#include "server/attach/tcp_stream.h"

namespace acceld::attach {
namespace {

constexpr size_t kMaxStrangers = 256;
constexpr absl::Duration kStrangerTime = absl::Seconds(10);
constexpr uint64_t kStrangerBytes = 32 * kKiB;

constexpr const char* kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; connect-src 'self'; "
    "frame-ancestors 'none'";

// The library's own streams cannot read and write TLS at once, and send a frame in pieces.
class LibraryStream final : public httplib::Stream {
 public:
  explicit LibraryStream(TcpStream& stream) : stream_(stream) {}

  TcpStream& tcp() { return stream_; }
  // Sends all that `write` writes as one.
  bool Together(const std::function<bool()>& write) {
    SetHolding(true);
    const bool written = write();
    return SetHolding(false) && written;
  }

  bool is_readable() const override { return true; }
  bool wait_readable() const override { return true; }
  bool wait_writable() const override { return true; }
  ssize_t read(char* bytes, size_t size) override {
    return stream_.Read({bytes, size}) ? static_cast<ssize_t>(size) : -1;
  }
  ssize_t write(const char* bytes, size_t size) override {
    const absl::MutexLock lock(mutex_);
    unsent_.append(bytes, size);
    return holding_ || Send() ? static_cast<ssize_t>(size) : -1;
  }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  socket_t socket() const override { return INVALID_SOCKET; }
  time_t duration() const override { return 0; }

 private:
  bool SetHolding(bool holding) {
    const absl::MutexLock lock(mutex_);
    holding_ = holding;
    return Send();
  }
  bool Send() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const bool sent = stream_.Write(unsent_);
    unsent_.clear();
    return sent;
  }

  TcpStream& stream_;
  absl::Mutex mutex_;
  std::string unsent_ ABSL_GUARDED_BY(mutex_);
  bool holding_ ABSL_GUARDED_BY(mutex_) = false;
};

// The library does not tell a handler its stream.
thread_local LibraryStream* served_stream = nullptr;

class LibrarySocket final : public WebSocket {
 public:
  LibrarySocket(httplib::ws::WebSocket& socket, std::function<void()> admit)
      : socket_(socket), admit_(std::move(admit)) {
    for (const std::string_view offer :
         absl::StrSplit(socket.request().get_header_value("Sec-WebSocket-Protocol"), ','))
      offers_.emplace_back(absl::StripAsciiWhitespace(offer));
  }

  const std::vector<std::string>& offers() const override { return offers_; }
  const std::string& peer() const override { return socket_.request().remote_addr; }
  void Admit() override { admit_(); }
  bool Receive(std::string& message) override { return socket_.read(message) != httplib::ws::Fail; }
  bool SendText(std::string_view text) override {
    return stream_.Together([&] { return socket_.send(std::string(text)); });
  }
  bool SendBytes(std::string_view bytes) override {
    return stream_.Together([&] { return socket_.send(bytes.data(), bytes.size()); });
  }
  void Cut() override { stream_.tcp().Cut(); }

 private:
  httplib::ws::WebSocket& socket_;
  LibraryStream& stream_ = *served_stream;
  const std::function<void()> admit_;
  std::vector<std::string> offers_;
};

// The library binds, parses and routes. Its own loop is not used, since a few idle strangers would
// take all of its threads.
class LibraryServer final : public WebServer, private httplib::Server {
 public:
  LibraryServer(const std::optional<config::TlsFiles>& tls, Site site, Waker stop)
      : has_tls_(tls), site_(std::move(site)), stop_(std::move(stop)) {
    if (tls) ReplaceTls(*tls);
    set_payload_max_length(1);
    set_websocket_ping_interval(0);
    set_default_headers({{"Cache-Control", "no-store"},
                         {"Content-Security-Policy", kPolicy},
                         {"X-Content-Type-Options", "nosniff"}});
    // The library's default, SO_REUSEPORT, would let a second daemon share the port.
    set_socket_options([](socket_t socket) { Enable(socket, SOL_SOCKET, SO_REUSEADDR); });
    set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
      const std::string refusal = RefusalOf(request);
      if (refusal.empty()) return HandlerResponse::Unhandled;
      response.status = httplib::Forbidden_403;
      response.set_content(refusal, "text/plain; charset=utf-8");
      return HandlerResponse::Handled;
    });
    Get("/", [this](const httplib::Request&, httplib::Response& response) {
      response.set_content(std::string(site_.page), "text/html; charset=utf-8");
    });
    Get("/page.js", [this](const httplib::Request&, httplib::Response& response) {
      response.set_content(std::string(site_.script), "text/javascript; charset=utf-8");
    });
    WebSocket(
        "/agent",
        [this](const httplib::Request&, httplib::ws::WebSocket& socket) { Serve(socket); },
        [](const std::vector<std::string>& offers) { return offers.empty() ? "" : offers[0]; });
  }

  ~LibraryServer() override {
    stop_.Wake();
    if (acceptor_.joinable()) acceptor_.join();
    {
      const absl::MutexLock lock(mutex_);
      for (const TcpStream* stream : streams_) stream->Cut();
    }
    threads_.Join();
  }

  absl::Status Listen(const config::HostPort& address) {
    const auto& [host, port] = address;
    port_ = port == 0 ? bind_to_any_port(host) : port;
    if (port_ < 0 || (port != 0 && !bind_to_port(host, port))) {
      return absl::UnavailableError(
          absl::StrCat("cannot listen for agents on ", host, ":", port,
                       ": it is in use, not allowed, or not an address of this host"));
    }
    listener_ = Fd(svr_sock_);
    fcntl(listener_.get(), F_SETFL, O_NONBLOCK);
    ::listen(listener_.get(), SOMAXCONN);
    acceptor_ = std::thread([this] { AcceptUntilStopped(); });
    return absl::OkStatus();
  }

  int port() const override { return port_; }

  void ReplaceTls(const config::TlsFiles& tls) override {
    auto context = config::ServerContextOf(tls);
    const absl::MutexLock lock(mutex_);
    tls_ = std::move(context);
  }

 private:
  static void Enable(int socket, int level, int option) {
    const int on = 1;
    setsockopt(socket, level, option, &on, sizeof(on));
  }

  // Empty if it is allowed.
  std::string RefusalOf(const httplib::Request& request) const {
    const std::string host = request.get_header_value("Host");
    // Another site can point its own name at loopback. With TLS, the browser checks the name.
    const auto address = config::ParseHostPort(host);
    if (!has_tls_ && !config::IsLoopback(address.ok() ? address->host : host))
      return "Without TLS, use the address 127.0.0.1 or localhost.\n";
    const std::string own = absl::StrCat(has_tls_ ? "https://" : "http://", host);
    if (request.path == "/agent" &&
        !absl::EqualsIgnoreCase(request.get_header_value("Origin"), own))
      return "The Origin is not that of the daemon's own page.\n";
    return "";
  }

  void AcceptUntilStopped() {
    std::array<pollfd, 2> watched = {{{stop_.fd(), POLLIN}, {listener_.get(), POLLIN}}};
    while (poll(watched.data(), watched.size(), -1) < 0 || watched[0].revents == 0) {
      Fd socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
      if (socket.valid()) {
        Take(std::move(socket));
      } else {
        // The process may be out of descriptors.
        absl::SleepFor(absl::Milliseconds(10));
      }
    }
  }

  void Take(Fd socket) {
    Enable(socket.get(), IPPROTO_TCP, TCP_NODELAY);
    const TcpEnd peer = PeerEnd(socket.get()).value_or(TcpEnd());
    std::shared_ptr<TcpStream> stream;
    {
      const absl::MutexLock lock(mutex_);
      stream = std::make_shared<TcpStream>(std::move(socket), tls_.get());
      stream->Limit(kStrangerTime, kStrangerBytes);
      streams_.insert(stream.get());
      strangers_.push_back(stream.get());
      if (strangers_.size() > kMaxStrangers) {
        strangers_.front()->Cut();
        strangers_.pop_front();
      }
    }
    const absl::Status started = threads_.Start([this, stream, peer] {
      LibraryStream adapter(*stream);
      served_stream = &adapter;
      bool closed = false;
      process_request(adapter, peer.host, peer.port, "", 0, /*close_connection=*/true, closed,
                      nullptr);
      served_stream = nullptr;
      Forget(*stream);
    });
    if (!started.ok()) Forget(*stream);
  }

  void Forget(const TcpStream& stream) {
    const absl::MutexLock lock(mutex_);
    streams_.erase(&stream);
    std::erase(strangers_, &stream);
  }

  void Serve(httplib::ws::WebSocket& socket) {
    TcpStream& stream = served_stream->tcp();
    LibrarySocket adapter(socket, [&] {
      stream.Limit(absl::InfiniteDuration(), UINT64_MAX);
      const absl::MutexLock lock(mutex_);
      std::erase(strangers_, &stream);
    });
    site_.serve(adapter);
    // Waiting for the peer's own close lets it read the last message.
    stream.Limit(absl::Seconds(1), kStrangerBytes);
    socket.close();
  }

  const bool has_tls_;
  const Site site_;
  const Waker stop_;
  Fd listener_;
  int port_ = 0;
  absl::Mutex mutex_;
  std::shared_ptr<SSL_CTX> tls_ ABSL_GUARDED_BY(mutex_);
  std::set<const TcpStream*> streams_ ABSL_GUARDED_BY(mutex_);
  // Those of them that have not been admitted, oldest first.
  std::deque<const TcpStream*> strangers_ ABSL_GUARDED_BY(mutex_);
  ThreadGroup threads_;
  std::thread acceptor_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<WebServer>> WebServer::Start(
    const config::HostPort& address, const std::optional<config::TlsFiles>& tls, Site site) {
  ASSIGN_OR_RETURN(Waker stop, Waker::Create());
  auto server = std::make_unique<LibraryServer>(tls, std::move(site), std::move(stop));
  RETURN_IF_ERROR(server->Listen(address));
  return server;
}

}  // namespace acceld::attach
