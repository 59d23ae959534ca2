#include "server/metrics/connections.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/types.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <ctime>
#include <iterator>
#include <utility>

#include "base/clock.h"
#include "base/text.h"

namespace acceld::metrics {
namespace {

constexpr int kAnsweringThreads = 2;
// A browser sends the cookies of every other server on localhost too.
constexpr size_t kMaxRequestBytes = 32 * kKiB;
// For the request, and again for reading the answer.
constexpr absl::Duration kPeerTimeout = absl::Seconds(20);
// While the process is out of descriptors.
constexpr absl::Duration kAcceptPause = absl::Milliseconds(50);

// Most descriptors are left to sessions.
size_t ConnectionLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<rlim_t>(limit.rlim_cur / 8, 16, 512);
}

bool MayRetry(int error) { return error == EAGAIN || error == EINTR; }

}  // namespace

struct Connections::Connection {
  enum class Stage : uint8_t { kReceiving, kAnswering, kSending };

  Fd socket;
  // While it is kAnswering, the rest belongs to the thread that answers.
  std::atomic<Stage> stage = Stage::kReceiving;
  absl::Time deadline = MonotonicNow() + kPeerTimeout;
  // The request, and then the answer.
  std::string bytes;
  size_t sent = 0;
};

Connections::Connections(Fd listener, Waker waker, Handler handler)
    : listener_(std::move(listener)),
      waker_(std::move(waker)),
      handler_(std::move(handler)),
      max_connections_(ConnectionLimit()) {
  fcntl(listener_.get(), F_SETFL, O_NONBLOCK);
  // A burst that overflowed the backlog would delay others' handshakes for seconds. The kernel
  // lowers this to its own limit.
  listen(listener_.get(), UINT16_MAX);
  threads_.emplace_back([this] { Run(); });
  for (int i = 0; i < kAnsweringThreads; ++i) threads_.emplace_back([this] { AnswerQueued(); });
}

Connections::~Connections() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
  queue_changed_.SignalAll();
  waker_.Wake();
}

void Connections::Run() {
  while (!stopping_) Step();
}

void Connections::Step() {
  using enum Connection::Stage;
  const bool accepting = MonotonicNow() >= accept_from_;
  absl::Time deadline = accepting ? absl::InfiniteFuture() : accept_from_;
  std::vector<pollfd> watched = {{waker_.fd(), POLLIN}, {accepting ? listener_.get() : -1, POLLIN}};
  for (const auto& connection : open_) {
    const auto stage = connection->stage.load();
    watched.push_back({stage == kAnswering ? -1 : connection->socket.get(),
                       static_cast<short>(stage == kSending ? POLLOUT : POLLIN)});
    if (stage != kAnswering) deadline = std::min(deadline, connection->deadline);
  }
  const timespec wait = absl::ToTimespec(std::clamp(deadline - MonotonicNow(), {}, absl::Hours(1)));
  ppoll(watched.data(), watched.size(), &wait, nullptr);
  if (watched[0].revents != 0) waker_.Clear();

  const absl::Time now = MonotonicNow();
  auto entry = watched.begin() + 2;
  for (auto connection = open_.begin(); connection != open_.end(); ++entry) {
    bool stays = entry->fd < 0 || now < (*connection)->deadline;
    if (stays && entry->revents != 0)
      stays = entry->events == POLLIN ? Receive(*connection) : Send(**connection);
    connection = stays ? std::next(connection) : open_.erase(connection);
  }
  if (watched[1].revents != 0) Accept();
}

void Connections::Accept() {
  // Few at a time, so that each is read several times before it can be the oldest.
  for (size_t count = 0; count < max_connections_ / 8; ++count) {
    Fd socket(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket.valid()) {
      if (!MayRetry(errno) && errno != ECONNABORTED) accept_from_ = MonotonicNow() + kAcceptPause;
      return;
    }
    if (open_.size() == max_connections_) {
      const auto silent = std::ranges::find_if(
          open_, [](const auto& each) { return each->stage == Connection::Stage::kReceiving; });
      // Not one that has only just come, if the others are all waiting for answers or not reading.
      const bool old = std::cmp_greater(std::distance(silent, open_.end()), max_connections_ / 2);
      open_.erase(old ? silent : open_.begin());
    }
    open_.emplace_back(std::make_shared<Connection>())->socket = std::move(socket);
  }
}

bool Connections::Receive(const std::shared_ptr<Connection>& connection) {
  constexpr std::string_view kEnd = "\n\r\n";
  std::array<char, 8192> chunk;
  const ssize_t size = recv(connection->socket.get(), chunk.data(), chunk.size(), 0);
  if (size <= 0) return size < 0 && MayRetry(errno);
  std::string& request = connection->bytes;
  const size_t searched = request.size() - std::min(request.size(), kEnd.size());
  request.append(chunk.data(), size);
  if (request.find(kEnd, searched) == std::string::npos) return request.size() <= kMaxRequestBytes;
  if (handler_.is_urgent(request)) {
    Answer(*connection);
    return Send(*connection);
  }
  connection->stage = Connection::Stage::kAnswering;
  const absl::MutexLock lock(mutex_);
  while (!queue_.empty() && queue_.front().expired()) queue_.pop_front();
  queue_.push_back(connection);
  queue_changed_.Signal();
  return true;
}

bool Connections::Send(Connection& connection) {
  const std::string_view rest = std::string_view(connection.bytes).substr(connection.sent);
  const ssize_t size = send(connection.socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
  if (size < 0) return MayRetry(errno);
  connection.sent += size;
  return connection.sent < connection.bytes.size();
}

void Connections::Answer(Connection& connection) const {
  connection.bytes = handler_.answer(connection.socket.get(), connection.bytes);
  connection.deadline = MonotonicNow() + kPeerTimeout;
  connection.stage = Connection::Stage::kSending;
}

void Connections::AnswerQueued() {
  while (true) {
    absl::ReleasableMutexLock lock(mutex_);
    while (queue_.empty() && !stopping_) queue_changed_.Wait(&mutex_);
    if (stopping_) return;
    const std::shared_ptr<Connection> connection = queue_.front().lock();
    queue_.pop_front();
    lock.Release();
    if (connection == nullptr) continue;
    Answer(*connection);
    waker_.Wake();
  }
}

}  // namespace acceld::metrics
