#include "server/attach/agent.h"

#include <sys/socket.h>

#include <algorithm>
#include <cstddef>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "backends/attached/protocol.h"
#include "base/api/errors.h"
#include "base/clock.h"
#include "base/crypto.h"
#include "base/ipc/socket.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "base/thread_group.h"

namespace acceld::attach {
namespace {

// Chromium allows 255 WebSockets.
constexpr size_t kMaxChannels = 128;
// When an agent goes, its control connection knows the cause better than a channel does.
constexpr absl::Duration kCauseGrace = absl::Milliseconds(300);

// Returns when either side has closed.
void Relay(WebSocket& socket, int worker) {
  ThreadGroup threads;
  const absl::Status started = threads.Start([&] {
    for (std::string message;
         ReceiveSized(worker, agent::kMaxMessageBytes, message) && socket.SendBytes(message);) {
    }
    socket.Cut();
  });
  for (std::string message;
       started.ok() && socket.Receive(message) && SendSized(worker, message).ok();) {
  }
  socket.Cut();
  // The worker must not see the end before it can be told the cause.
  shutdown(worker, SHUT_RD);
}

}  // namespace

absl::StatusOr<Fd> Agent::Connect(std::weak_ptr<worker::Supervisor> worker) {
  ASSIGN_OR_RETURN(auto sockets, StreamSocketPair());
  const absl::MutexLock lock(mutex_);
  if (!end_.empty()) return DeviceLost("the agent ", end_);
  if (channels_.size() >= kMaxChannels)
    return LimitExceeded("the agent serves ", kMaxChannels, " sessions, which is the limit");
  Channel channel{RandomHex(16), MonotonicNow(), std::move(worker), std::move(sockets.first), {}};
  if (start_browser_) {
    ASSIGN_OR_RETURN(Browser browser, start_browser_(channel.key));
    channel.browser.emplace(std::move(browser));
  } else {
    unsent_.push_back("open " + channel.key);
    changed_.SignalAll();
  }
  channels_.push_back(std::move(channel));
  return std::move(sockets.second);
}

void Agent::ServeControl(WebSocket& socket,
                         const std::function<void(std::string_view why)>& on_end) {
  {
    const absl::MutexLock lock(mutex_);
    heard_at_ = MonotonicNow();
  }
  ThreadGroup threads;
  const auto finish = [&] {
    const std::string why = Watch();
    on_end(why);
    const absl::MutexLock lock(mutex_);
    for (const Channel& channel : channels_) Lose(channel, why);
    workers_ended_ = true;
    changed_.SignalAll();
    socket.Cut();
  };
  // Writing to an agent that has stopped reading blocks, so the watch has a thread of its own.
  if (!threads.Start([&] { WriteControl(socket); }).ok() || !threads.Start(finish).ok()) {
    End("could not be given a thread");
    finish();
  }
  ReadControl(socket);
}

void Agent::ReadControl(WebSocket& socket) {
  for (std::string message; socket.Receive(message);) {
    std::string_view text = message;
    if (absl::ConsumePrefix(&text, "bye ")) return End("has stopped: " + PrintableLine(text, 200));
    if (text != "pong") return End("has sent a message that the protocol lacks");
    const absl::MutexLock lock(mutex_);
    heard_at_ = MonotonicNow();
  }
  End("has closed its connection");
}

void Agent::WriteControl(WebSocket& socket) {
  while (true) {
    std::vector<std::string> messages;
    {
      const absl::MutexLock lock(mutex_);
      while (unsent_.empty() && end_.empty()) changed_.Wait(&mutex_);
      if (!end_.empty()) return;
      messages.swap(unsent_);
    }
    for (const std::string& message : messages) socket.SendText(message);
  }
}

std::string Agent::Watch() {
  const std::string limit = absl::FormatDuration(timeout_);
  while (true) {
    if (!is_allowed_()) End("was attached with credentials that have been revoked");
    const absl::MutexLock lock(mutex_);
    const absl::Time now = MonotonicNow();
    if (end_.empty() && now - heard_at_ > timeout_)
      end_ = absl::StrCat("has not answered for ", limit, "; it may be asleep, hung or cut off");
    const bool has_ended = !end_.empty();
    std::erase_if(channels_, [&](const Channel& channel) {
      // The agent may have stopped reading it, so that its relay cannot notice.
      if (channel.worker.expired() && channel.connection != nullptr) channel.connection->Cut();
      const bool is_late = !channel.key.empty() && now - channel.asked_at > timeout_;
      if (is_late) Lose(channel, "has not opened the device after " + limit);
      return is_late && !has_ended;
    });
    unsent_.emplace_back("ping");
    changed_.SignalAll();
    const absl::Time due = now + std::min(timeout_ / 4, absl::Seconds(2));
    while (end_.empty() && MonotonicNow() < due)
      changed_.WaitWithTimeout(&mutex_, due - MonotonicNow());
    if (!end_.empty()) return end_;
  }
}

bool Agent::ServeChannel(std::string_view key, WebSocket& socket) {
  std::list<Channel>::iterator channel;
  {
    const absl::MutexLock lock(mutex_);
    channel = std::ranges::find_if(channels_, [&](const Channel& each) {
      return !each.key.empty() && SecretsEqual(each.key, key);
    });
    if (channel == channels_.end()) return false;
    channel->key.clear();
    channel->connection = &socket;
  }
  socket.Admit();
  Relay(socket, channel->socket.get());
  // A browser may take a while to end, so that happens without the lock.
  std::list<Channel> ended;
  const absl::MutexLock lock(mutex_);
  const absl::Time due = MonotonicNow() + kCauseGrace;
  while (!workers_ended_ && !channel->worker.expired() && MonotonicNow() < due)
    changed_.WaitWithTimeout(&mutex_, due - MonotonicNow());
  Lose(*channel, end_.empty() ? "has closed this session's connection" : end_);
  ended.splice(ended.end(), channels_, channel);
  return true;
}

void Agent::End(std::string_view why) {
  const absl::MutexLock lock(mutex_);
  if (end_.empty()) end_ = why;
  changed_.SignalAll();
}

void Agent::Lose(const Channel& channel, std::string_view why) {
  if (const auto worker = channel.worker.lock()) worker->Kill(DeviceLost("the agent ", why));
  if (channel.connection != nullptr) channel.connection->Cut();
}

}  // namespace acceld::attach
