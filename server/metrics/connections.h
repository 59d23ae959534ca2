// The metrics port's connections, each for one request. One thread does all reading and writing and
// never waits for a peer, so idle and slow ones delay nobody. When there are too many, the oldest
// are closed.
#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "base/ipc/socket.h"
#include "base/os/file.h"

namespace acceld::metrics {

class Connections {
 public:
  // A `request` reaches to the end of its headers.
  struct Handler {
    // Whether the answer is so cheap that it should not wait behind others.
    std::function<bool(std::string_view request)> is_urgent;
    // Called from several threads. It must not read or write `socket`.
    std::function<std::string(int socket, std::string_view request)> answer;
  };

  // Serves until it is destroyed.
  Connections(Fd listener, Waker waker, Handler handler);
  Connections(const Connections&) = delete;
  Connections& operator=(const Connections&) = delete;
  ~Connections();

 private:
  struct Connection;

  void Run();
  // Waits for some socket or deadline, and serves what is ready.
  void Step();
  void Accept();
  // These return whether the connection stays open.
  bool Receive(const std::shared_ptr<Connection>& connection);
  static bool Send(Connection& connection);
  void Answer(Connection& connection) const;
  void AnswerQueued();

  const Fd listener_;
  const Waker waker_;
  const Handler handler_;
  const size_t max_connections_;
  // These two are Run's. The oldest is first.
  std::list<std::shared_ptr<Connection>> open_;
  absl::Time accept_from_ = absl::InfinitePast();

  absl::Mutex mutex_;
  absl::CondVar queue_changed_;
  std::deque<std::weak_ptr<Connection>> queue_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace acceld::metrics
