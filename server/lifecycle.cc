#include "server/lifecycle.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdint>
#include <ctime>
#include <optional>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "base/clock.h"
#include "server/config/file.h"
#include "server/core/session_table.h"
#include "server/core/util/settings.h"
#include "server/device_search.h"

namespace acceld {
namespace {

class Lifecycle {
 public:
  Lifecycle(const config::Config& config, const Fd& signals, const Supervisor& supervisor,
            core::Core& core, rpc::Server& server, attach::Gateway& gateway)
      : config_(config),
        signals_(signals),
        supervisor_(supervisor),
        core_(core),
        server_(server),
        gateway_(gateway) {}

  void Run() {
    supervisor_.Notify("READY=1");
    const bool watching = config_.watch_config > absl::ZeroDuration() && !config_.file_path.empty();
    uint32_t signal = 0;
    while (signal != SIGINT && signal != SIGTERM) {
      signal = AwaitSignal(watching ? config_.watch_config : absl::InfiniteDuration());
      if (signal == SIGHUP) device_search_.Request();
      if ((signal == SIGHUP || signal == 0) && !config_.file_path.empty())
        Reload(/*only_if_changed=*/signal == 0);
    }
    supervisor_.Notify("STOPPING=1");
    if (signal == SIGTERM) {
      AskForTime();
      Drain();
    }
    LOG(INFO) << "stopping";
    core_.Stop();
  }

 private:
  // 0 at the timeout. The end of the lifeline counts as SIGINT.
  uint32_t AwaitSignal(absl::Duration timeout) {
    std::array<pollfd, 2> watched = {{{signals_.get(), POLLIN}, {config_.lifeline_fd, 0}}};
    const absl::Time deadline = MonotonicNow() + timeout;
    while (true) {
      const absl::Duration left = std::min(deadline, FeedWatchdog()) - MonotonicNow();
      const timespec wait = absl::ToTimespec(std::clamp(left, {}, absl::Hours(1)));
      if (ppoll(watched.data(), watched.size(), &wait, nullptr) > 0) {
        signalfd_siginfo signal{.ssi_signo = SIGINT};
        if (watched[1].revents != 0 || read(signals_.get(), &signal, sizeof(signal)) > 0)
          return signal.ssi_signo;
      }
      if (MonotonicNow() >= deadline) return 0;
    }
  }

  // Returns when it is next due.
  absl::Time FeedWatchdog() {
    const absl::Duration interval = supervisor_.watchdog_interval();
    if (MonotonicNow() - fed_at_ >= interval) {
      // This takes the locks of the core, the ledger and every session, so a deadlock stops it.
      core_.ListSessions();
      supervisor_.Notify("WATCHDOG=1");
      fed_at_ = MonotonicNow();
    }
    return fed_at_ + interval;
  }

  void Reload(bool only_if_changed) {
    auto file = config::Reread(config_);
    const absl::Status before = std::exchange(last_reload_, file.status());
    if (!file.ok()) {
      LOG_IF(ERROR, !only_if_changed || before.message() != last_reload_.message())
          << "not reloaded: " << last_reload_.message();
      return;
    }
    if (only_if_changed && file->text == file_.text && file->tls == file_.tls) return;
    file_ = *std::move(file);
    if (const auto& tls = file_.tls) {
      server_.ReplaceTls(*tls);
      gateway_.ReplaceTls(*tls);
    }
    core_.Reload(file_.tenant_config);
    server_.DropRevoked();
    LOG_IF(WARNING, file_.flags != config_.file.flags)
        << "keys other than tenants, anonymous and tls take a restart";
    LOG(INFO) << "reloaded " << config_.file_path;
  }

  // Parks the sessions. Those that cannot be parked may go on until they have closed or fallen
  // silent, or the time is up. Another SIGTERM waits for no more work, and SIGINT for nothing.
  void Drain() {
    // Time for a client to fetch the results of work that has just ended.
    constexpr absl::Duration kSilence = absl::Seconds(5);
    LOG(INFO) << "draining";
    core::SessionTable& sessions = core_.sessions();
    sessions.Drain();
    const absl::Time deadline = MonotonicNow() + config_.settings.drain_timeout;
    absl::Time active_at = MonotonicNow();
    std::optional<uint64_t> activity;
    for (bool hurry = false; sessions.count() > 0;) {
      const core::SessionTable::Parking parking = sessions.ParkAll(hurry);
      if (parking.has_stuck_calls) server_.Disconnect();
      if (parking.sessions == 0 &&
          (hurry || MonotonicNow() >= std::min(deadline, active_at + kSilence))) {
        return;
      }
      AskForTime();
      const uint32_t signal = AwaitSignal(absl::Milliseconds(20));
      if (signal == SIGINT) return;
      hurry |= signal == SIGTERM;
      const auto before = std::exchange(activity, core_.Activity());
      if (!activity || activity != before) active_at = MonotonicNow();
    }
  }

  // Keeps systemd from killing a daemon that is still draining.
  void AskForTime() {
    if (MonotonicNow() - asked_at_ < absl::Seconds(1)) return;
    asked_at_ = MonotonicNow();
    // The second part is for reaping the workers.
    const core::Settings& settings = config_.settings;
    const absl::Duration needed = settings.drain_timeout + settings.quarantine_after;
    supervisor_.Notify(
        absl::StrCat("STATUS=draining\nEXTEND_TIMEOUT_USEC=", absl::ToInt64Microseconds(needed)));
  }

  const config::Config& config_;
  const Fd& signals_;
  const Supervisor& supervisor_;
  core::Core& core_;
  rpc::Server& server_;
  attach::Gateway& gateway_;
  DeviceSearch device_search_{config_, core_};
  config::ConfigFile file_ = config_.file;
  absl::Status last_reload_;
  absl::Time fed_at_ = MonotonicNow();
  absl::Time asked_at_ = absl::InfinitePast();
};

}  // namespace

Fd CatchSignals() {
  (void)std::signal(SIGPIPE, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return Fd(signalfd(-1, &signals, SFD_CLOEXEC));
}

void ServeUntilStopped(const config::Config& config, const Fd& signals,
                       const Supervisor& supervisor, core::Core& core, rpc::Server& server,
                       attach::Gateway& gateway) {
  Lifecycle(config, signals, supervisor, core, server, gateway).Run();
}

}  // namespace acceld
