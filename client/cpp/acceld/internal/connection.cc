#include "acceld/internal/connection.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <optional>
#include <thread>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "acceld/client.h"
#include "acceld/internal/callers.h"
#include "acceld/v1/service.grpc.pb.h"
#include "base/api/errors.h"
#include "base/clock.h"
#include "base/crypto.h"
#include "base/grpc/grpc_support.h"
#include "base/os/local_process.h"
#include "base/status_macros.h"

namespace acceld {

void TuneProcessForSpeed() { TuneProcessForGrpc(); }

namespace internal {
namespace {

using Message = google::protobuf::MessageLite;

template <typename Event>
class GrpcWatch final : public Watch {
 public:
  // `open` starts the call, given a stub and a context.
  template <typename Opener>
  static absl::StatusOr<std::unique_ptr<Watch>> Start(Connection& connection, Opener open,
                                                      std::function<void(const Event&)> on_event) {
    // Missing headers look like any others, so let a plain call tell whether the daemon is there.
    const auto reached =
        connection.Call<v1::ServerInfo>("GetServerInfo", v1::GetServerInfoRequest(), {});
    if (!reached.ok()) return reached.status();
    auto watch = std::make_unique<GrpcWatch>();
    connection.Prepare(watch->context_, {});
    watch->reader_ = open(*v1::Acceld::NewStub(connection.Channel(0)), &watch->context_);
    watch->reader_->WaitForInitialMetadata();
    watch->thread_ = std::thread([&self = *watch, on_event = std::move(on_event)] {
      for (Event event; self.reader_->Read(&event);) on_event(event);
      self.outcome_ = FromGrpc(self.reader_->Finish());
      self.ended_.Notify();
    });
    return watch;
  }

  ~GrpcWatch() override {
    context_.TryCancel();
    if (thread_.joinable()) thread_.join();
  }

  std::optional<absl::Status> AwaitEnd(absl::Duration timeout) override {
    if (!ended_.WaitForNotificationWithTimeout(timeout)) return std::nullopt;
    return outcome_;
  }

 private:
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReader<Event>> reader_;
  absl::Status outcome_;
  absl::Notification ended_;
  std::thread thread_;
};

bool IsAtCallLimit(const grpc::Status& status) {
  if (status.error_code() != grpc::StatusCode::RESOURCE_EXHAUSTED) return false;
  // Those of sessions and workers are retryable too, but may stay reached for ever.
  return DetailOf(FromGrpc(status)).retryable() &&
         absl::StrContains(status.error_message(), " calls in progress");
}

}  // namespace

bool CallSlots::Take(absl::Duration timeout) {
  const auto is_free = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return free_ > 0; };
  const absl::MutexLock lock(mutex_);
  if (!mutex_.AwaitWithTimeout(absl::Condition(&is_free), timeout)) return false;
  --free_;
  return true;
}

void CallSlots::Give() {
  const absl::MutexLock lock(mutex_);
  ++free_;
}

bool IsBreak(const grpc::Status& status) {
  return status.error_code() == grpc::StatusCode::UNAVAILABLE &&
         (status.error_details().empty() ||
          ReasonOf(FromGrpc(status)) == v1::ERROR_REASON_NO_STREAM);
}

Connection::Connection(Endpoint endpoint)
    : endpoint_(std::move(endpoint)), key_prefix_(RandomHex(12)) {
  WatchForForks();
}

std::shared_ptr<grpc::Channel> Connection::Channel(size_t index) {
  const absl::MutexLock lock(mutex_);
  while (channels_.size() <= index) {
    grpc::ChannelArguments arguments =
        ChannelArgumentsFor({endpoint().target, endpoint().authority});
    // Each of gRPC's optional filters is a step for every message.
    arguments.SetInt(GRPC_ARG_MINIMAL_STACK, 1);
    const auto& tls = endpoint().tls;
    const auto security = tls ? grpc::SslCredentials({tls->ca, tls->key, tls->certificate})
                              : grpc::InsecureChannelCredentials();
    channels_.push_back(grpc::CreateCustomChannel(endpoint().target, security, arguments));
  }
  return channels_[index];
}

void Connection::Prepare(grpc::ClientContext& context, const CallOptions& options) const {
  if (!endpoint().token.empty())
    context.AddMetadata(kAuthorizationKey, "Bearer " + endpoint().token);
  if (!options.token.empty()) context.AddMetadata(kSessionKey, std::string(options.token));
  if (options.after_batch != 0)
    context.AddMetadata(kAfterBatchKey, absl::StrCat(options.after_batch));
  if (!options.retry_key.empty()) context.AddMetadata(kRetryKey, std::string(options.retry_key));
  if (!options.process.empty())
    context.AddMetadata(LocalProcess::kMetadataKey, std::string(options.process));
  context.set_deadline(DeadlineAfter(options.timeout));
}

absl::Status Connection::Translate(const grpc::Status& status) const {
  const absl::Status error = FromGrpc(status);
  if (!absl::IsUnavailable(error) || !status.error_details().empty()) return error;
  return WithContext(error, "cannot reach acceld at " + endpoint().target);
}

absl::Status Connection::Persist(CallOptions options, Attempt attempt) {
  if (IsForkedChild()) return ForkedChildError();
  const Reconnection* reconnection = options.reconnection;
  const std::string key = reconnection != nullptr ? absl::StrCat(key_prefix_, NewNumber()) : "";
  options.retry_key = key;
  const absl::Time deadline = MonotonicNow() + options.timeout;
  for (Backoff after_breaks, at_limit;;) {
    if (options.slots != nullptr && !options.slots->Take(deadline - MonotonicNow()))
      return MakeError(v1::ERROR_REASON_TIMEOUT, "the session's other calls have not ended");
    options.timeout = deadline - MonotonicNow();
    bool progressed = false;
    const grpc::Status status = attempt(options, progressed);
    if (options.slots != nullptr) options.slots->Give();
    if (progressed) after_breaks = {};
    const bool is_busy = IsAtCallLimit(status);
    // Only the pauses count, as a call may have been at work for long before its break.
    const bool may_reconnect =
        reconnection != nullptr && IsBreak(status) && after_breaks.total() < reconnection->timeout;
    if (!is_busy && !may_reconnect) return Translate(status);
    const absl::Duration pause = (is_busy ? at_limit : after_breaks).Next();
    if (MonotonicNow() + pause >= deadline) return Translate(status);
    absl::SleepFor(pause);
    if (reconnection != nullptr) RETURN_IF_ERROR(reconnection->check());
  }
}

absl::Status Connection::Invoke(std::string_view method, const google::protobuf::Message& request,
                                google::protobuf::Message& response, const CallOptions& options) {
  const std::string path = absl::StrCat("/", v1::Acceld::service_full_name(), "/", method);
  return Persist(options, [&](const CallOptions& now, bool&) {
    grpc::CompletionQueue queue;
    grpc::ClientContext context;
    Prepare(context, now);
    grpc::Status status;
    const auto call = grpc::TemplatedGenericStub<Message, Message>(Channel(0))
                          .PrepareUnaryCall(&context, path, request, &queue);
    call->StartCall();
    call->Finish(&response, &status, &status);
    void* tag = nullptr;
    bool ok = false;
    queue.Next(&tag, &ok);
    Drain(queue);
    return status;
  });
}

absl::StatusOr<std::unique_ptr<Watch>> Connection::WatchPressure(
    std::function<void(const v1::PressureEvent&)> on_event) {
  const auto open = [](auto& stub, auto* context) { return stub.WatchPressure(context, {}); };
  return GrpcWatch<v1::PressureEvent>::Start(*this, open, std::move(on_event));
}

absl::StatusOr<std::unique_ptr<Watch>> Connection::TraceSession(
    const v1::TraceSessionRequest& request,
    std::function<void(const v1::TraceSessionResponse&)> on_event) {
  const auto open = [&](auto& stub, auto* context) { return stub.TraceSession(context, request); };
  return GrpcWatch<v1::TraceSessionResponse>::Start(*this, open, std::move(on_event));
}

}  // namespace internal
}  // namespace acceld
