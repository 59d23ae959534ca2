#include "acceld/internal/connection.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <thread>

#include "absl/synchronization/notification.h"
#include "acceld/client.h"
#include "acceld/v1/service.grpc.pb.h"
#include "base/grpc_support.h"

namespace acceld {

void TuneProcessForSpeed() { TuneProcessForGrpc(); }

namespace internal {
namespace {

using Message = google::protobuf::MessageLite;

gpr_timespec DeadlineAfter(absl::Duration timeout) {
  if (timeout <= absl::ZeroDuration()) return gpr_inf_past(GPR_CLOCK_MONOTONIC);
  if (timeout > absl::Hours(24 * 365)) return gpr_inf_future(GPR_CLOCK_MONOTONIC);
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_nanos(absl::ToInt64Nanoseconds(timeout), GPR_TIMESPAN));
}

void Drain(grpc::CompletionQueue& queue) {
  queue.Shutdown();
  void* tag = nullptr;
  bool ok = false;
  while (queue.Next(&tag, &ok)) {
  }
}

class GrpcTransport final : public BatchTransport {
 public:
  GrpcTransport(Connection& connection, std::string_view token) : connection_(connection) {
    connection.Prepare(context_, {.token = token});
    stream_ = v1::Acceld::NewStub(connection.Channel(0))->PrepareAsyncExecute(&context_, &queue_);
    stream_->StartCall(&started_);
  }

  ~GrpcTransport() override {
    Cancel();
    for (v1::Events ignored; !closed_;) Next(absl::InfiniteDuration(), ignored);
    Drain(queue_);
  }

  bool Write(const v1::Batch& batch) override {
    stream_->Write(batch, &written_);
    return false;
  }

  Event Next(absl::Duration timeout, v1::Events& events) override {
    void* tag = nullptr;
    bool ok = false;
    if (closed_) return Event::kClosed;
    // Only now, so that it overlaps with the daemon's work on the next batch.
    if (std::exchange(read_due_, false)) stream_->Read(&incoming_, &incoming_);
    if (queue_.AsyncNext(&tag, &ok, DeadlineAfter(timeout)) != grpc::CompletionQueue::GOT_EVENT) {
      return Event::kNone;
    }
    // A write that fails leaves the reason to the read.
    if (tag == &written_) return ok ? Event::kWritten : Event::kNone;
    if (tag == &outcome_) {
      closed_ = true;
      return Event::kClosed;
    }
    if (!ok) {
      stream_->Finish(&outcome_, &outcome_);
      return Event::kNone;
    }
    const bool received = tag == &incoming_;
    if (received) events.Swap(&incoming_);
    read_due_ = true;
    return received ? Event::kReceived : Event::kNone;
  }

  absl::Status status() const override {
    return outcome_.ok() ? Unavailable("the daemon ended the stream")
                         : connection_.Translate(outcome_);
  }

  void Cancel() override { context_.TryCancel(); }

 private:
  Connection& connection_;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<v1::Batch, v1::Events>> stream_;
  // The addresses of these four are the tags.
  char started_ = 0;
  char written_ = 0;
  v1::Events incoming_;
  grpc::Status outcome_;
  bool read_due_ = false;
  bool closed_ = false;
};

template <typename News>
class GrpcWatch final : public Watch {
 public:
  // `open` starts the call, given a stub and a context.
  template <typename Opener>
  static absl::StatusOr<std::unique_ptr<Watch>> Start(Connection& connection, Opener open,
                                                      std::function<void(const News&)> on_news) {
    // Missing headers look like any others, so let a plain call tell whether the daemon is there.
    const auto reached =
        connection.Call<v1::ServerInfo>("GetServerInfo", v1::GetServerInfoRequest(), {});
    if (!reached.ok()) return reached.status();
    auto watch = std::make_unique<GrpcWatch>();
    connection.Prepare(watch->context_, {});
    watch->reader_ = open(*v1::Acceld::NewStub(connection.Channel(0)), &watch->context_);
    watch->reader_->WaitForInitialMetadata();
    watch->thread_ = std::thread([&self = *watch, on_news = std::move(on_news)] {
      for (News news; self.reader_->Read(&news);) on_news(news);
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
  std::unique_ptr<grpc::ClientReader<News>> reader_;
  absl::Status outcome_;
  absl::Notification ended_;
  std::thread thread_;
};

}  // namespace

Connection::Connection(absl::StatusOr<Endpoint> endpoint) : endpoint_(std::move(endpoint)) {}

std::shared_ptr<grpc::Channel> Connection::Channel(size_t index) {
  const absl::MutexLock lock(mutex_);
  while (channels_.size() <= index) {
    grpc::ChannelArguments arguments;
    // Otherwise channels to one address share a connection.
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    // Each of gRPC's optional filters is a step for every message.
    arguments.SetInt(GRPC_ARG_MINIMAL_STACK, 1);
    arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMillis);
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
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
  context.set_deadline(DeadlineAfter(options.timeout));
}

absl::Status Connection::Translate(const grpc::Status& status) const {
  const absl::Status error = FromGrpc(status);
  if (!absl::IsUnavailable(error) || !status.error_details().empty()) return error;
  return WithContext(error, "cannot reach acceld at " + endpoint().target);
}

absl::Status Connection::Invoke(std::string_view method, const google::protobuf::Message& request,
                                google::protobuf::Message& response, const CallOptions& options) {
  if (!endpoint_.ok()) return endpoint_.status();
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  Prepare(context, options);
  const std::string path = absl::StrCat("/", v1::Acceld::service_full_name(), "/", method);
  grpc::Status status;
  const auto call = grpc::TemplatedGenericStub<Message, Message>(Channel(0))
                        .PrepareUnaryCall(&context, path, request, &queue);
  call->StartCall();
  call->Finish(&response, &status, &status);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
  Drain(queue);
  return Translate(status);
}

std::unique_ptr<BatchTransport> Connection::Attach(std::string_view token) {
  return std::make_unique<GrpcTransport>(*this, token);
}

absl::StatusOr<std::unique_ptr<Watch>> Connection::WatchPressure(
    std::function<void(const v1::PressureEvent&)> on_event) {
  const auto open = [](auto& stub, auto* context) { return stub.WatchPressure(context, {}); };
  return GrpcWatch<v1::PressureEvent>::Start(*this, open, std::move(on_event));
}

absl::StatusOr<std::unique_ptr<Watch>> Connection::TraceSession(
    const v1::TraceSessionRequest& request,
    std::function<void(const v1::TraceSessionResponse&)> on_news) {
  const auto open = [&](auto& stub, auto* context) { return stub.TraceSession(context, request); };
  return GrpcWatch<v1::TraceSessionResponse>::Start(*this, open, std::move(on_news));
}

}  // namespace internal
}  // namespace acceld
