// Everything that the client library does with gRPC, behind a header without it. Thread-safe.
#pragma once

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
#include "acceld/internal/call_slots.h"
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

struct CallOptions {
  std::string_view token;
  uint64_t after_batch = 0;
  absl::Duration timeout = absl::InfiniteDuration();
  // Null if a break ends the call.
  const Reconnection* reconnection = nullptr;
  // Null for a call outside a session.
  CallSlots* slots = nullptr;
  CallKind kind = CallKind::kWaiting;
  // False if a limit on calls in progress ends the call.
  bool waits_for_slot = true;
  // For CreateSession: LocalProcess::OwnName.
  std::string_view process = {};
};

// One try of a call.
struct CallTry {
  // With the time that is left.
  const CallOptions& options;
  // Not prepared yet. An eviction cancels it.
  grpc::ClientContext& context;
  CallSlots::Claim& claim;
  // Set by a try that gets part of the way, which restarts the reconnect timeout.
  bool progressed = false;
};

// Whether the daemon itself has failed the call, and not gRPC or a proxy.
bool IsFromDaemon(const grpc::Status& status);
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
  // Large ones are striped over several connections. If a write fails and cannot be stopped, some
  // of its bytes may still land: any thread then calls `on_unstoppable` with the reason.
  absl::Status Write(const BulkTarget& target, std::span<const char> data,
                     const CallOptions& options,
                     absl::FunctionRef<void(const absl::Status&)> on_unstoppable);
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
  // Repeats `attempt` after a break, as `options.reconnection` allows. One that finds no free slot,
  // or is evicted from its own, is repeated until the timeout.
  using Attempt = absl::FunctionRef<grpc::Status(CallTry& current)>;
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
