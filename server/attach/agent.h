// One attached agent: its control connection, and a channel for each worker that uses it. The
// daemon reads nothing of what passes through a channel. Thread-safe.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "base/os/file.h"
#include "server/attach/browser.h"
#include "server/attach/web_server.h"
#include "server/core/link/link.h"

namespace acceld::attach {

class Agent final : public worker::Agent {
 public:
  using BrowserStarter = std::function<absl::StatusOr<Browser>(const std::string& key)>;

  // It is lost after `timeout` of silence, or once `is_allowed` is false. With `start_browser`,
  // each channel has a browser of its own, since nothing else stops an endless kernel in one.
  Agent(absl::Duration timeout, std::function<bool()> is_allowed, BrowserStarter start_browser = {})
      : timeout_(timeout),
        is_allowed_(std::move(is_allowed)),
        start_browser_(std::move(start_browser)) {}

  absl::StatusOr<Fd> Connect(std::weak_ptr<worker::Supervisor> worker) override;

  // Each returns when the agent or that connection is gone. The first calls `on_end` before it ends
  // the workers, so that their sessions cannot open the device again.
  void ServeControl(WebSocket& socket, const std::function<void(std::string_view why)>& on_end);
  // False if no worker waits for a channel with that key.
  bool ServeChannel(std::string_view key, WebSocket& socket);
  // The first reason counts. It follows "the agent".
  void End(std::string_view why);

 private:
  struct Channel {
    // Empty once the agent has connected.
    std::string key;
    absl::Time asked_at;
    std::weak_ptr<worker::Supervisor> worker;
    Fd socket;
    std::optional<Browser> browser;
    // Null until then.
    WebSocket* connection = nullptr;
  };

  void ReadControl(WebSocket& socket);
  void WriteControl(WebSocket& socket);
  // Returns why the agent has ended, once it has.
  std::string Watch();
  static void Lose(const Channel& channel, std::string_view why);

  const absl::Duration timeout_;
  const std::function<bool()> is_allowed_;
  const BrowserStarter start_browser_;
  absl::Mutex mutex_;
  absl::CondVar changed_;
  std::list<Channel> channels_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::string> unsent_ ABSL_GUARDED_BY(mutex_);
  absl::Time heard_at_ ABSL_GUARDED_BY(mutex_);
  // Empty until it has ended.
  std::string end_ ABSL_GUARDED_BY(mutex_);
  bool workers_ended_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace acceld::attach
