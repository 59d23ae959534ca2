#include "backends/metal/agent/web_socket.h"

#include <poll.h>

#include <array>
#include <stdexcept>

#include "backends/attached/protocol.h"
#include "backends/metal/agent/library.h"

namespace acceld::agent {
namespace {

constexpr uint8_t kFinal = 0x80;
constexpr uint8_t kMasked = 0x80;
constexpr uint8_t kClose = 8;
constexpr uint8_t kPing = 9;
constexpr uint8_t kPong = 10;
constexpr int kConnectSeconds = 20;

struct Curl {
  Library library{"/usr/lib/libcurl.4.dylib", "libcurl.so.4"};
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a name.
#define ACCELD_CURL(name) decltype(&::name) name = library.Find<decltype(::name)>(#name)
  ACCELD_CURL(curl_easy_init);
  ACCELD_CURL(curl_easy_setopt);
  ACCELD_CURL(curl_easy_perform);
  ACCELD_CURL(curl_easy_getinfo);
  ACCELD_CURL(curl_easy_send);
  ACCELD_CURL(curl_easy_recv);
  ACCELD_CURL(curl_easy_cleanup);
  ACCELD_CURL(curl_easy_strerror);
#undef ACCELD_CURL
};

const Curl& TheCurl() {
  static const Curl curl;
  return curl;
}

std::string BigEndian(uint64_t number, size_t size) {
  std::string bytes;
  while (size-- > 0) bytes += static_cast<char>(number >> 8 * size);
  return bytes;
}

uint64_t FromBigEndian(std::string_view bytes) {
  uint64_t number = 0;
  for (const char byte : bytes) number = number << 8 | static_cast<uint8_t>(byte);
  return number;
}

}  // namespace

WebSocket::WebSocket(const Daemon& daemon, const std::string& secret)
    : curl_(TheCurl().curl_easy_init(), TheCurl().curl_easy_cleanup) {
  Connect(daemon);
  Upgrade(daemon.origin, secret);
}

void WebSocket::Connect(const Daemon& daemon) {
  const auto set = [this](CURLoption option, auto value) {
    (TheCurl().curl_easy_setopt)(curl_.get(), option, value);
  };
  set(CURLOPT_URL, daemon.origin.c_str());
  set(CURLOPT_CONNECT_ONLY, 1L);
  set(CURLOPT_CONNECTTIMEOUT, long{kConnectSeconds});
  set(CURLOPT_HTTP_VERSION, CURL_HTTP_VERSION_1_1);
  set(CURLOPT_HTTPPROXYTUNNEL, 1L);
  set(CURLOPT_TCP_KEEPALIVE, 1L);
  // Without TLS, the token must not leave this machine.
  if (daemon.origin.starts_with("http:")) set(CURLOPT_PROXY, "");
  if (!daemon.ca_file.empty()) set(CURLOPT_CAINFO, daemon.ca_file.c_str());
  const CURLcode code = TheCurl().curl_easy_perform(curl_.get());
  if (code != CURLE_OK) {
    throw std::runtime_error(
        "cannot connect to " + daemon.origin + ": " + TheCurl().curl_easy_strerror(code) +
        (code == CURLE_PEER_FAILED_VERIFICATION ? "; give the daemon's authority with --tls_ca"
                                                : ""));
  }
  (TheCurl().curl_easy_getinfo)(curl_.get(), CURLINFO_ACTIVESOCKET, &socket_);
}

void WebSocket::Upgrade(const std::string& origin, const std::string& secret) {
  // 16 random bytes in Base64.
  std::string key;
  while (key.size() < 21) key += static_cast<char>('a' + masks_() % 26);
  Write("GET /agent HTTP/1.1\r\nHost: " + origin.substr(origin.find("//") + 2) +
        "\r\nOrigin: " + origin +
        "\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13"
        "\r\nSec-WebSocket-Key: " +
        key + "A==\r\nSec-WebSocket-Protocol: " + std::string(kProtocol) + ", " + secret +
        "\r\n\r\n");
  std::string head;
  while (!head.ends_with("\r\n\r\n") && head.size() < 8192 && IsReadable(1000 * kConnectSeconds) &&
         !unread_.empty()) {
    head += Read(1).value_or("");
  }
  if (!head.starts_with("HTTP/1.1 101")) {
    throw std::runtime_error(origin + " is no daemon's --attach_listen; it has answered \"" +
                             head.substr(0, head.find('\r')) + "\"");
  }
}

bool WebSocket::IsReadable(int milliseconds) {
  // TLS may hold bytes of which the socket shows nothing.
  while (unread_.empty() && !ReadSome() && !ended_) {
    if (!Await(POLLIN, milliseconds)) return false;
  }
  return true;
}

std::optional<std::string> WebSocket::Receive() {
  std::string message;
  while (const auto head = Read(2)) {
    const uint8_t opcode = (*head)[0] & 0xf;
    uint64_t size = (*head)[1] & 0x7f;
    if (size >= 126) size = FromBigEndian(Read(size == 126 ? 2 : 8).value_or(""));
    if (size > kMaxMessageBytes - message.size())
      throw std::runtime_error("the daemon has sent too large a message");
    const auto payload = Read(size);
    if (!payload || opcode == kClose) break;
    if (opcode == kPing) SendFrame(kPong, *payload);
    if (opcode > kClose) continue;
    message += *payload;
    if (((*head)[0] & kFinal) != 0) return message;
  }
  return std::nullopt;
}

void WebSocket::SendFrame(uint8_t opcode, std::string_view payload) {
  const size_t size = payload.size();
  const std::string mask = BigEndian(masks_(), 4);
  std::string frame = BigEndian(kFinal | opcode, 1);
  frame += size < 126           ? BigEndian(kMasked | size, 1)
           : size <= UINT16_MAX ? BigEndian(kMasked | 126, 1) + BigEndian(size, 2)
                                : BigEndian(kMasked | 127, 1) + BigEndian(size, 8);
  const size_t start = frame.append(mask).size();
  frame += payload;
  for (size_t i = 0; i < size; ++i) frame[start + i] = static_cast<char>(payload[i] ^ mask[i % 4]);
  Write(frame);
}

void WebSocket::Write(std::string_view bytes) {
  while (!bytes.empty()) {
    size_t sent = 0;
    const CURLcode code = TheCurl().curl_easy_send(curl_.get(), bytes.data(), bytes.size(), &sent);
    bytes.remove_prefix(sent);
    if (code == CURLE_AGAIN) {
      Await(POLLOUT, -1);
    } else if (code != CURLE_OK) {
      // Reading will find the end.
      return;
    }
  }
}

bool WebSocket::ReadSome() {
  std::array<char, 1 << 16> chunk;
  size_t size = 0;
  const CURLcode code = TheCurl().curl_easy_recv(curl_.get(), chunk.data(), chunk.size(), &size);
  ended_ |= size == 0 && code != CURLE_AGAIN;
  unread_.append(chunk.data(), size);
  return size > 0;
}

std::optional<std::string> WebSocket::Read(size_t size) {
  while (unread_.size() < size) {
    if (ended_) return std::nullopt;
    if (!ReadSome() && !ended_) Await(POLLIN, -1);
  }
  std::string bytes = unread_.substr(0, size);
  unread_.erase(0, size);
  return bytes;
}

bool WebSocket::Await(short event, int milliseconds) const {
  pollfd watched{socket_, event, 0};
  return poll(&watched, 1, milliseconds) > 0;
}

}  // namespace acceld::agent
