// The daemon's side of systemd's protocols: sd_notify(3) and sd_listen_fds(3). Without a
// supervisor it does nothing.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "base/os/file.h"

namespace acceld {

class Supervisor {
 public:
  // Takes its variables out of the environment, so before any thread or child starts.
  Supervisor();

  // Such as "READY=1". It never waits.
  void Notify(std::string_view state) const;
  // How often "WATCHDOG=1" is due. Infinite for never.
  absl::Duration watchdog_interval() const { return watchdog_interval_; }

  // Of the sockets that it passed, but for lanes.
  const std::vector<std::string>& addresses() const { return addresses_; }
  // All of them, by their addresses.
  std::map<std::string, Fd> TakeSockets() { return std::move(sockets_); }

 private:
  void Inherit(Fd socket);

  std::string notify_path_;
  absl::Duration watchdog_interval_ = absl::InfiniteDuration();
  std::vector<std::string> addresses_;
  std::map<std::string, Fd> sockets_;
};

}  // namespace acceld
