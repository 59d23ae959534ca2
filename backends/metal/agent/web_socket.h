// A WebSocket to the daemon. macOS's libcurl makes the connection and its TLS, but is built without
// WebSockets. Failures throw. Belongs to one thread.
#pragma once

#include <curl/curl.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <string_view>

namespace acceld::agent {

struct Daemon {
  // Such as "https://gpu-box:7421".
  std::string origin;
  // Empty for the system's authorities.
  std::string ca_file;
};

class WebSocket {
 public:
  // `secret` is "token-" or "channel-", and then what the daemon has given.
  WebSocket(const Daemon& daemon, const std::string& secret);

  // Whether a message has begun to come, or the end, within that time.
  bool IsReadable(int milliseconds);
  // Nothing at the end.
  std::optional<std::string> Receive();
  void SendText(std::string_view text) { SendFrame(1, text); }
  void SendBytes(std::string_view bytes) { SendFrame(2, bytes); }

 private:
  void Connect(const Daemon& daemon);
  void Upgrade(const std::string& origin, const std::string& secret);
  void SendFrame(uint8_t opcode, std::string_view payload);
  void Write(std::string_view bytes);
  // Adds what has come to `unread_`, without waiting. False if that is nothing.
  bool ReadSome();
  std::optional<std::string> Read(size_t size);
  bool Await(short event, int milliseconds) const;

  std::unique_ptr<CURL, void (*)(CURL*)> curl_;
  curl_socket_t socket_ = CURL_SOCKET_BAD;
  std::string unread_;
  bool ended_ = false;
  std::mt19937 masks_{std::random_device()()};
};

}  // namespace acceld::agent
