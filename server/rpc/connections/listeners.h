// Accepts connections on all of the daemon's sockets, on a thread of its own.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/ipc/socket.h"
#include "base/os/file.h"

namespace acceld::rpc {

class Listeners {
 public:
  // Gets each connection, which does not block. It must not wait for the client.
  using Handler = std::function<void(Fd socket)>;

  // With `for_all_users`, anyone may connect; otherwise the umask decides.
  static absl::StatusOr<std::unique_ptr<Listeners>> Create(bool for_all_users);
  Listeners(bool for_all_users, Waker stopping)
      : for_all_users_(for_all_users), stopping_(std::move(stopping)) {}
  Listeners(const Listeners&) = delete;
  Listeners& operator=(const Listeners&) = delete;
  // Removes the files of the sockets that it made.
  ~Listeners();

  // Before Start. `type` is as for ListenAt.
  absl::Status Add(const std::string& path, int type, Handler handler);
  // The same, for a socket that listens already.
  void Adopt(Fd socket, Handler handler);
  void Start();

 private:
  struct Listener {
    // Empty for one that was adopted.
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
