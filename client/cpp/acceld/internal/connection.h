// Everything that the client library does with gRPC, behind a header without it. Thread-safe.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "acceld/internal/endpoint.h"
#include "acceld/v1/command.pb.h"
#include "acceld/v1/error.pb.h"
#include "acceld/v1/session.pb.h"
#include "acceld/v1/timing.pb.h"

namespace grpc {
class Channel;
class ClientContext;
class Status;
}  // namespace grpc

namespace acceld {
class Watch;
}  // namespace acceld

namespace acceld::internal {

// How a session's calls outlast a broken connection.
struct Reconnection {
  // How long to keep trying.
  absl::Duration timeout;
  // Called between tries. Its error ends them.
  std::function<absl::Status()> check;
};

// Keeps a session's calls that may wait below the daemon's limit, so that there is always a slot
// for one that signals a gate, stops a write or closes a device.
class CallSlots {
 public:
  bool Take(absl::Duration timeout);
  void Give();

 private:
  absl::Mutex mutex_;
  int free_ ABSL_GUARDED_BY(mutex_) = 56;
};

struct CallOptions {
  std::string_view token;
  uint64_t after_batch = 0;
  absl::Duration timeout = absl::InfiniteDuration();
  // Null for a single try.
  const Reconnection* reconnection = nullptr;
  // Null for a call that needs none.
  CallSlots* slots = nullptr;
  std::string_view retry_key = {};
  // For CreateSession: LocalProcess::OwnName.
  std::string_view process = {};
};

// The pauses between tries: short at first, since most breaks are.
class Backoff {
 public:
  absl::Duration Next() {
    const absl::Duration pause = std::clamp(total_, absl::Milliseconds(1), absl::Milliseconds(100));
    total_ += pause;
    return pause;
  }
  absl::Duration total() const { return total_; }

 private:
  absl::Duration total_;
};

// Whether a call failed for its connection, and not for anything that the daemon decided.
bool IsBreak(const grpc::Status& status);

// The Execute stream. One thread at a time may Write, and one call Next.
class BatchTransport {
 public:
  enum class Event : uint8_t { kNone, kWritten, kReceived, kClosed };

  virtual ~BatchTransport() = default;
  // Copies `batch`. Unless it returns true, no other may be written until kWritten.
  virtual bool Write(const v1::Batch& batch) = 0;
  // kReceived fills `events`. After kClosed, `status` says why.
  virtual Event Next(absl::Duration timeout, v1::Events& events) = 0;
  virtual absl::Status status() const = 0;
  // Whether it is making up for a broken connection, which goes on only during Next. Any thread.
  virtual bool recovering() const { return false; }
  // Makes kClosed come soon. Any thread.
  virtual void Cancel() = 0;
};

// Where bulk bytes go to or come from.
struct BulkTarget {
  bool is_mapping = false;
  uint64_t id = 0;
  // Of the buffer or mapping.
  uint64_t size = 0;
  uint64_t offset = 0;
  std::vector<v1::SyncPoint> waits;
  // For a write to a buffer: whether it goes through the upload cache.
  bool cache = false;
};

class Connection {
 public:
  explicit Connection(Endpoint endpoint);

  const Endpoint& endpoint() const { return endpoint_; }

  template <typename Response>
  absl::StatusOr<Response> Call(std::string_view method, const google::protobuf::Message& request,
                                const CallOptions& options) {
    Response response;
    if (absl::Status status = Invoke(method, request, response, options); !status.ok())
      return status;
    return response;
  }
  // It attaches again after a break, for up to `reconnect_timeout`.
  std::unique_ptr<BatchTransport> Attach(std::string_view token, absl::Duration reconnect_timeout);
  // Large ones are striped over several connections.
  absl::Status Write(const BulkTarget& target, std::span<const char> data,
                     const CallOptions& options);
  absl::Status Read(const BulkTarget& target, std::span<char> data, const CallOptions& options);
  absl::StatusOr<std::unique_ptr<Watch>> WatchPressure(
      std::function<void(const v1::PressureEvent&)> on_event);
  absl::StatusOr<std::unique_ptr<Watch>> TraceSession(
      const v1::TraceSessionRequest& request,
      std::function<void(const v1::TraceSessionResponse&)> on_event);

  // Channel 0 carries commands; each other has a connection of its own, for bulk bytes.
  std::shared_ptr<grpc::Channel> Channel(size_t index);
  void Prepare(grpc::ClientContext& context, const CallOptions& options) const;
  absl::Status Translate(const grpc::Status& status) const;
  // Repeats `attempt` as `options.reconnection` allows, with one retry key and the time that is
  // left. An attempt that gets part of the way says so, which restarts the reconnect timeout. One
  // that finds the daemon's limit on calls reached is repeated until the timeout.
  using Attempt = absl::FunctionRef<grpc::Status(const CallOptions& options, bool& progressed)>;
  absl::Status Persist(CallOptions options, Attempt attempt);
  // Never 0, and never the same twice.
  uint64_t NewNumber() { return ++numbers_; }

 private:
  absl::Status Invoke(std::string_view method, const google::protobuf::Message& request,
                      google::protobuf::Message& response, const CallOptions& options);

  const Endpoint endpoint_;
  const std::string key_prefix_;
  std::atomic<uint64_t> numbers_ = 0;
  // Calls that transfers have in progress, beyond one each.
  std::atomic<int> extra_stripes_ = 0;
  absl::Mutex mutex_;
  std::vector<std::shared_ptr<grpc::Channel>> channels_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace acceld::internal
