// A worker's socket to its agent. Nothing that the agent answers is trusted. Thread-safe.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <type_traits>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "backends/attached/protocol.h"
#include "backends/host/word_stager.h"
#include "base/api/extent.h"
#include "base/bytes.h"
#include "base/os/file.h"
#include "base/text.h"
#include "google/protobuf/io/coded_stream.h"

namespace acceld::backend::attached {

inline void AppendVarint(std::string& out, uint64_t number) {
  std::array<uint8_t, 10> bytes{};
  const uint8_t* end =
      google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(number, bytes.data());
  out.append(reinterpret_cast<const char*>(bytes.data()), end - bytes.data());
}

// Numbers are varints, since each byte costs a browser much. Bytes follow their size.
template <typename... Fields>
void AppendFields(std::string& out, const Fields&... fields) {
  const auto append = [&out]<typename Field>(const Field& field) {
    if constexpr (std::is_same_v<Field, Extent>) {
      for (const uint64_t length : field) AppendVarint(out, length);
    } else if constexpr (std::is_convertible_v<Field, std::string_view>) {
      AppendVarint(out, field.size());
      out += field;
    } else if constexpr (std::is_same_v<Field, double>) {
      out += BytesOf(field);
    } else {
      AppendVarint(out, static_cast<uint64_t>(field));
    }
  };
  (append(fields), ...);
}

struct Answer {
  // For any outcome but kDone, with the agent's text.
  absl::Status status(uint64_t wanted_bytes = 0) const;

  agent::Outcome outcome{};
  std::string bytes;
};

class Connection {
 public:
  explicit Connection(Fd socket);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  // For an object, or for a request that is answered.
  uint64_t NewId() { return ++last_id_; }

  // It may not leave before the next Flush, Call or Signal.
  template <typename... Fields>
  void Post(agent::Request request, const Fields&... fields) {
    const absl::MutexLock lock(sending_);
    AppendFields(unsent_, request, fields...);
    if (++unsent_requests_ >= kBatchRequests || unsent_.size() >= kBatchBytes) Send();
  }
  void Flush();

  // Sends a request whose first field is `id`, and waits for its answer.
  template <typename... Fields>
  absl::StatusOr<Answer> Call(agent::Request request, uint64_t id, const Fields&... fields) {
    Expect(id);
    Post(request, id, fields...);
    return AwaitAnswer(id);
  }

  // These two are for one thread. The bytes reach `target` before any later signal is reached.
  void Read(uint64_t buffer, uint64_t offset, uint64_t size, const host::Rows& rows, char* target);
  // Returns a number that is greater than the last. While the agent has enough to do, the requests
  // so far are left for AwaitSignal to send, and a later signal takes this one's place, since each
  // message and each signal costs a browser much.
  uint64_t Signal();
  // The last signal that has been reached, once that is `signal` or more or `timeout` has passed.
  absl::StatusOr<uint64_t> AwaitSignal(uint64_t signal, absl::Duration timeout);
  // Whether a Read has yet to write any of those bytes.
  bool WillWrite(std::span<const char> bytes);

 private:
  static constexpr uint64_t kBatchBytes = 64 * kKiB;
  // So many keep an agent busy. With many more under one signal, the daemon would hear of progress
  // too late to send the next in time.
  static constexpr uint64_t kBatchRequests = 1024;

  // A read, or without a target a signal. The agent answers them in order.
  struct Awaited {
    uint64_t id = 0;
    uint64_t size = 0;
    host::Rows rows = {};
    char* target = nullptr;
    // Those that were sent with a signal.
    uint64_t requests = 0;
  };

  void Send() ABSL_EXCLUSIVE_LOCKS_REQUIRED(sending_);
  bool AgentNeedsWork() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Expect(uint64_t id);
  absl::StatusOr<Answer> AwaitAnswer(uint64_t id);
  void ReceiveUntilLost();
  absl::Status Take(std::string_view message) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Fd socket_;
  std::atomic<uint64_t> last_id_ = 0;
  absl::Mutex sending_;
  std::string unsent_ ABSL_GUARDED_BY(sending_);
  uint64_t unsent_requests_ ABSL_GUARDED_BY(sending_) = 0;

  absl::Mutex mutex_ ABSL_ACQUIRED_AFTER(sending_);
  absl::CondVar answered_;
  std::map<uint64_t, std::optional<Answer>> calls_ ABSL_GUARDED_BY(mutex_);
  std::deque<Awaited> awaited_ ABSL_GUARDED_BY(mutex_);
  uint64_t reads_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t unsent_signal_ ABSL_GUARDED_BY(mutex_) = 0;
  // Sent, but not answered.
  uint64_t signals_ahead_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t requests_ahead_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t reached_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status lost_ ABSL_GUARDED_BY(mutex_);
  std::thread receiver_;
};

// An object in the agent, which ends with this one. The agent keeps it for the work that uses it.
class Remote {
 public:
  explicit Remote(Connection& connection) : connection_(connection), id_(connection.NewId()) {}
  Remote(const Remote&) = delete;
  Remote& operator=(const Remote&) = delete;
  ~Remote() {
    connection_.Post(agent::Request::kDestroy, id_);
    connection_.Flush();
  }

  uint64_t id() const { return id_; }
  Connection& connection() const { return connection_; }

  template <typename... Fields>
  absl::StatusOr<Answer> Create(agent::Request request, const Fields&... fields) {
    return connection_.Call(request, id_, fields...);
  }

 private:
  Connection& connection_;
  const uint64_t id_;
};

}  // namespace acceld::backend::attached
