// Accepts connections on Unix sockets, on a thread of its own.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "base/socket.h"

namespace acceld::rpc {

class UnixListeners {
 public:
  // Gets each connection, which does not block. It must not wait.
  using Handler = std::function<void(Fd socket)>;

  // With `for_all_users`, anyone may connect; otherwise the umask decides.
  static absl::StatusOr<std::unique_ptr<UnixListeners>> Create(bool for_all_users);
  UnixListeners(bool for_all_users, Waker stopping)
      : for_all_users_(for_all_users), stopping_(std::move(stopping)) {}
  UnixListeners(const UnixListeners&) = delete;
  UnixListeners& operator=(const UnixListeners&) = delete;
  // Removes the sockets' files.
  ~UnixListeners();

  // Before Start. `type` is as for ListenAt.
  absl::Status Add(const std::string& path, int type, Handler handler);
  void Start();

 private:
  struct Listener {
    std::string path;
    Fd socket;
    Handler handler;
  };

  void AcceptAll();

  const bool for_all_users_;
  const Waker stopping_;
  std::vector<Listener> listeners_;
  std::thread thread_;
};

}  // namespace acceld::rpc
