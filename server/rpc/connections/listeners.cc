#include "server/rpc/connections/listeners.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstddef>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::rpc {

absl::StatusOr<std::unique_ptr<Listeners>> Listeners::Create(bool for_all_users) {
  ASSIGN_OR_RETURN(Waker stopping, Waker::Create());
  return std::make_unique<Listeners>(for_all_users, std::move(stopping));
}

Listeners::~Listeners() {
  for (const Listener& listener : listeners_) {
    if (!listener.path.empty()) unlink(listener.path.c_str());
  }
  stopping_.Wake();
  if (thread_.joinable()) thread_.join();
}

absl::Status Listeners::Add(const std::string& path, int type, Handler handler) {
  ASSIGN_OR_RETURN(Fd socket, ListenAt(path, type));
  listeners_.push_back({path, std::move(socket), std::move(handler)});
  return for_all_users_ && chmod(path.c_str(), 0666) != 0 ? SystemError("chmod") : absl::OkStatus();
}

void Listeners::Adopt(Fd socket, Handler handler) {
  fcntl(socket.get(), F_SETFL, O_NONBLOCK);
  listeners_.push_back({"", std::move(socket), std::move(handler)});
}

void Listeners::Start() {
  thread_ = std::thread([this] { AcceptAll(); });
}

void Listeners::AcceptAll() {
  std::vector<pollfd> watched;
  watched.reserve(listeners_.size() + 1);
  for (const Listener& listener : listeners_) watched.push_back({listener.socket.get(), POLLIN});
  watched.push_back({stopping_.fd(), POLLIN});
  while (poll(watched.data(), watched.size(), -1) < 0 || watched.back().revents == 0) {
    for (size_t i = 0; i < listeners_.size(); ++i) {
      if (watched[i].revents == 0) continue;
      Fd socket(accept4(watched[i].fd, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
      if (socket.valid()) {
        listeners_[i].handler(std::move(socket));
      } else {
        // Without descriptors the listener stays ready, and this loop would spin.
        absl::SleepFor(absl::Milliseconds(10));
      }
    }
  }
}

}  // namespace acceld::rpc
