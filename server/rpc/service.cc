#include "server/rpc/service.h"

#include "base/clock.h"
#include "base/grpc_support.h"
#include "base/status_macros.h"
#include "server/core/benchmark.h"
#include "server/core/buffer_queries.h"
#include "server/core/commands.h"
#include "server/core/devices.h"
#include "server/core/programs.h"
#include "server/core/questions.h"
#include "server/core/transfers.h"
#include "server/core/upload_cache.h"
#include "server/core/waits.h"
#include "server/rpc/session_call.h"
#include "server/rpc/watches.h"

namespace acceld::rpc {
namespace {

using core::Caller;
using Context = grpc::ServerContext;
using Message = google::protobuf::Message;
using Reader = grpc::ServerReader<v1::WriteBufferRequest>;
using Writer = grpc::ServerWriter<v1::ReadBufferResponse>;

template <typename Response>
absl::Status Store(absl::StatusOr<Response> result, Response& response) {
  ASSIGN_OR_RETURN(response, std::move(result));
  return absl::OkStatus();
}

template <typename Entries>
absl::Status CopyVisible(const Caller& caller, const Entries& all, Entries& visible) {
  for (const auto& entry : all) {
    if (caller.MaySee(entry.tenant())) *visible.Add() = entry;
  }
  return absl::OkStatus();
}

// Runs `handle`, unless the call has a retry key that `retries` has the answer for.
absl::Status Once(core::RetryCache& retries, const Context& context, const Message& request,
                  Message& response, absl::FunctionRef<absl::Status()> handle) {
  const std::string_view key = Metadata(context, kRetryKey);
  if (key.empty()) return handle();
  std::string identity(request.GetTypeName());
  {
    google::protobuf::io::StringOutputStream sink(&identity);
    google::protobuf::io::CodedOutputStream coded(&sink);
    coded.SetSerializationDeterministic(true);
    request.SerializeToCodedStream(&coded);
  }
  ASSIGN_OR_RETURN(const std::string answer, retries.Run(key, identity, CallOf(context),
                                                         [&]() -> absl::StatusOr<std::string> {
                                                           RETURN_IF_ERROR(handle());
                                                           return response.SerializeAsString();
                                                         }));
  return response.ParseFromString(answer) ? absl::OkStatus()
                                          : Internal("a stored answer is corrupt");
}

void SetResult(const v1::Command&, uint64_t, v1::Done&) {}

void SetResult(const v1::Command&, uint64_t id, v1::Created& response) { response.set_id(id); }

void SetResult(const v1::Command& command, uint64_t result, v1::SyncPoint& response) {
  response.set_timeline(command.has_submit() ? command.submit().queue() : result);
  response.set_value(command.has_submit() ? result : 1);
}

absl::Status Upload(const SessionCall& call, core::Through through, Reader& reader,
                    v1::WriteBufferResponse& response) {
  v1::WriteBufferRequest request;
  if (!reader.Read(&request)) return InvalidArgument("the write has no first message");
  const bool sized = request.range().has_size();
  core::Upload upload(call.session(), call.call());
  RETURN_IF_ERROR(upload.Open(through, request.range(), request.waits()));
  std::optional<core::UploadKeeper> keeper;
  if (!request.cache_sha256().empty()) {
    RETURN_IF_ERROR(core::CheckDigest(request.cache_sha256()));
    if (!sized) return InvalidArgument("a write that is to be cached needs the size of its range");
    keeper.emplace(call.session(), request.cache_sha256(), upload.remaining());
  }
  const auto write = [&]() -> absl::Status {
    RETURN_IF_ERROR(upload.Write(request.data()));
    if (keeper) keeper->Add(request.data());
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(write());
  while (reader.Read(&request)) {
    if (request.has_range() || !request.waits().empty() || !request.cache_sha256().empty()) {
      return InvalidArgument("only the first message of a write may have a range, waits or a hash");
    }
    RETURN_IF_ERROR(write());
  }
  ASSIGN_OR_RETURN(const uint64_t size, upload.Finish());
  if (sized && upload.remaining() > 0) {
    return InvalidArgument("the write ended after ", size, " of its ", size + upload.remaining(),
                           " bytes");
  }
  response.set_size(size);
  return keeper ? keeper->Finish() : absl::OkStatus();
}

absl::Status Download(const SessionCall& call, core::Through through,
                      const v1::ReadBufferRequest& request, Writer& writer) {
  core::Download download(call.session(), call.call());
  RETURN_IF_ERROR(download.Open(through, request.range(), request.waits()));
  while (true) {
    v1::ReadBufferResponse response;
    ASSIGN_OR_RETURN(const absl::Cord chunk, download.Read());
    if (chunk.empty()) return absl::OkStatus();
    response.set_data(chunk);
    if (!writer.Write(response))
      return MakeError(v1::ERROR_REASON_CANCELLED, "the client has gone");
  }
}

// The shapes that most methods have. Each passes its own name on, for metrics.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define ACCELD_METHOD(Name, Response)                                                           \
  grpc::Status Name(Context* context, const v1::Name##Request* request, v1::Response* response) \
      override

// A call that is the function of the same name in the core.
#define ACCELD_SESSION_METHOD(Name, Response)                                         \
  ACCELD_METHOD(Name, Response) {                                                     \
    return Unary(#Name, *context, *request, *response, [&](const SessionCall& call) { \
      return Store(core::Name(call.session(), *request, call.call()), *response);     \
    });                                                                               \
  }

// A call that is one command of a batch.
#define ACCELD_COMMAND_METHOD(Name, field, Response)        \
  ACCELD_METHOD(Name, Response) {                           \
    v1::Command command;                                    \
    *command.mutable_##field() = *request;                  \
    return RunCommand(#Name, *context, command, *response); \
  }
// NOLINTEND(bugprone-macro-parentheses)

class ServiceImpl final : public Service {
 public:
  ServiceImpl(core::Core& core, const Doorkeeper& doorkeeper, CallObserver observer)
      : core_(core), doorkeeper_(doorkeeper), observer_(std::move(observer)) {}

  grpc::Status GetServerInfo(Context* context, const v1::GetServerInfoRequest*,
                             v1::ServerInfo* response) override {
    return Serve("GetServerInfo", *context, [&](const Caller& caller) {
      *response = core_.Describe();
      response->set_tenant(caller.tenant->name());
      response->set_admin(caller.tenant->policy()->admin);
      return absl::OkStatus();
    });
  }

  grpc::Status ListBackends(Context* context, const v1::ListBackendsRequest*,
                            v1::ListBackendsResponse* response) override {
    return Serve("ListBackends", *context, [&](const Caller&) {
      const auto& backends = core_.catalog().backends();
      response->mutable_backends()->Assign(backends.begin(), backends.end());
      return absl::OkStatus();
    });
  }

  ACCELD_METHOD(ListDevices, ListDevicesResponse) {
    return Serve("ListDevices", *context, [&](const Caller& caller) -> absl::Status {
      if (!request->has_selector()) {
        for (const auto& device : core_.catalog().devices()) {
          if (caller.tenant->MayUse(device.info)) *response->add_devices() = device.info;
        }
        return absl::OkStatus();
      }
      ASSIGN_OR_RETURN(const auto matches,
                       caller.tenant->Select(core_.catalog(), request->selector()));
      for (const auto* device : matches) *response->add_devices() = device->info;
      return absl::OkStatus();
    });
  }

  grpc::Status ListBudgets(Context* context, const v1::ListBudgetsRequest*,
                           v1::ListBudgetsResponse* response) override {
    return Serve("ListBudgets", *context, [&](const Caller& caller) {
      return CopyVisible(caller, core_.ListBudgets().budgets(), *response->mutable_budgets());
    });
  }

  grpc::Status ListSessions(Context* context, const v1::ListSessionsRequest*,
                            v1::ListSessionsResponse* response) override {
    return Serve("ListSessions", *context, [&](const Caller& caller) {
      return CopyVisible(caller, core_.ListSessions().sessions(), *response->mutable_sessions());
    });
  }

  grpc::Status WatchPressure(Context* context, const v1::WatchPressureRequest*,
                             grpc::ServerWriter<v1::PressureEvent>* writer) override {
    return Serve("WatchPressure", *context, [&](const Caller& caller) {
      return StreamPressure(core_, caller, *context, *writer);
    });
  }

  grpc::Status TraceSession(Context* context, const v1::TraceSessionRequest* request,
                            grpc::ServerWriter<v1::TraceSessionResponse>* writer) override {
    return Serve("TraceSession", *context, [&](const Caller& caller) {
      return StreamTrace(core_, caller, *context, *request, *writer);
    });
  }

  ACCELD_METHOD(CreateSession, CreateSessionResponse) {
    return OnceInTenant("CreateSession", *context, *request, *response, [&](const Caller& caller) {
      return Store(core_.CreateSession(caller, *request), *response);
    });
  }

  ACCELD_METHOD(CloseSession, Done) {
    return OnceInTenant("CloseSession", *context, *request, *response, [&](const Caller& caller) {
      return core_.CloseSession(caller, Metadata(*context, kSessionKey), CallOf(*context));
    });
  }

  ACCELD_METHOD(EndSession, Done) {
    return OnceInTenant("EndSession", *context, *request, *response, [&](const Caller& caller) {
      return core_.EndSession(caller, request->id(), CallOf(*context));
    });
  }

  // Not as a call of the session, which would count as activity and keep a drain from ending.
  grpc::Status RenewLease(Context* context, const v1::RenewLeaseRequest*, v1::Done*) override {
    return Serve("RenewLease", *context, [&](const Caller& caller) -> absl::Status {
      ASSIGN_OR_RETURN(const auto session,
                       core_.FindSession(caller, Metadata(*context, kSessionKey)));
      session->RenewLease();
      return absl::OkStatus();
    });
  }

  grpc::Status GetSession(Context* context, const v1::GetSessionRequest*,
                          v1::SessionInfo* response) override {
    return InSession("GetSession", *context, [&](const SessionCall& call) {
      return Store<v1::SessionInfo>(call.session().Describe(), *response);
    });
  }

  ACCELD_SESSION_METHOD(OpenDevice, OpenDeviceResponse)
  ACCELD_SESSION_METHOD(GetBuffer, BufferInfo)
  ACCELD_SESSION_METHOD(WriteFromCache, WriteFromCacheResponse)
  ACCELD_SESSION_METHOD(LoadProgram, Program)
  ACCELD_SESSION_METHOD(GetProgram, Program)
  ACCELD_SESSION_METHOD(GetOccupancy, Occupancy)
  ACCELD_SESSION_METHOD(OpenSymbol, BufferInfo)
  ACCELD_SESSION_METHOD(ReadOutput, ReadOutputResponse)
  ACCELD_SESSION_METHOD(Benchmark, BenchmarkResponse)
  ACCELD_SESSION_METHOD(Poll, PollResponse)
  ACCELD_SESSION_METHOD(Wait, WaitResponse)
  ACCELD_SESSION_METHOD(WaitIdle, Done)

  ACCELD_COMMAND_METHOD(Submit, submit, SyncPoint)
  ACCELD_COMMAND_METHOD(AllocateBuffer, allocate_buffer, Created)
  ACCELD_COMMAND_METHOD(FreeBuffer, free_buffer, Done)
  ACCELD_COMMAND_METHOD(MapBuffer, map_buffer, Created)
  ACCELD_COMMAND_METHOD(UnmapBuffer, unmap_buffer, Done)
  ACCELD_COMMAND_METHOD(CreateGraph, create_graph, Created)
  ACCELD_COMMAND_METHOD(DestroyGraph, destroy_graph, Done)
  ACCELD_COMMAND_METHOD(CreateQueue, create_queue, Created)
  ACCELD_COMMAND_METHOD(DestroyQueue, destroy_queue, Done)
  ACCELD_COMMAND_METHOD(ResumeQueue, resume_queue, Done)
  ACCELD_COMMAND_METHOD(UnloadProgram, unload_program, Done)
  ACCELD_COMMAND_METHOD(CloseDevice, close_device, Done)
  ACCELD_COMMAND_METHOD(CreateGate, create_gate, SyncPoint)
  ACCELD_COMMAND_METHOD(SignalGate, signal_gate, Done)
  ACCELD_COMMAND_METHOD(DestroyGate, destroy_gate, Done)

  grpc::Status WriteBuffer(Context* context, Reader* reader,
                           v1::WriteBufferResponse* response) override {
    return InSession("WriteBuffer", *context, [&](const SessionCall& call) {
      return Upload(call, core::Through::kBuffer, *reader, *response);
    });
  }

  grpc::Status FlushMapping(Context* context, Reader* reader,
                            v1::WriteBufferResponse* response) override {
    return InSession("FlushMapping", *context, [&](const SessionCall& call) {
      return Upload(call, core::Through::kMapping, *reader, *response);
    });
  }

  grpc::Status ReadBuffer(Context* context, const v1::ReadBufferRequest* request,
                          Writer* writer) override {
    return InSession("ReadBuffer", *context, [&](const SessionCall& call) {
      return Download(call, core::Through::kBuffer, *request, *writer);
    });
  }

  grpc::Status InvalidateMapping(Context* context, const v1::ReadBufferRequest* request,
                                 Writer* writer) override {
    return InSession("InvalidateMapping", *context, [&](const SessionCall& call) {
      return Download(call, core::Through::kMapping, *request, *writer);
    });
  }

 private:
  using CallerHandler = absl::FunctionRef<absl::Status(const Caller&)>;
  using SessionHandler = absl::FunctionRef<absl::Status(const SessionCall&)>;

  // Every method goes through this, and so has a known caller.
  grpc::Status Serve(std::string_view method, const Context& context, CallerHandler handle) {
    const absl::Time start = MonotonicNow();
    const absl::Status status = [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const Caller caller, doorkeeper_.Identify(context));
      ASSIGN_OR_RETURN(const auto ticket, caller.tenant->TakeCall());
      return handle(caller);
    }();
    observer_(method, status, MonotonicNow() - start);
    return ToGrpc(status);
  }

  grpc::Status OnceInTenant(std::string_view method, const Context& context, const Message& request,
                            Message& response, CallerHandler handle) {
    return Serve(method, context, [&](const Caller& caller) {
      return Once(caller.tenant->retries(), context, request, response,
                  [&] { return handle(caller); });
    });
  }

  grpc::Status InSession(std::string_view method, const Context& context, SessionHandler handle) {
    return Serve(method, context, [&](const Caller& caller) {
      const SessionCall call(core_, caller, context);
      return call.status().ok() ? handle(call) : call.status();
    });
  }

  grpc::Status Unary(std::string_view method, const Context& context, const Message& request,
                     Message& response, SessionHandler handle) {
    return InSession(method, context, [&](const SessionCall& call) {
      return Once(call.session().retries(), context, request, response,
                  [&] { return handle(call); });
    });
  }

  template <typename Response>
  grpc::Status RunCommand(std::string_view method, const Context& context,
                          const v1::Command& command, Response& response) {
    return Unary(method, context, command, response, [&](const SessionCall& call) -> absl::Status {
      ASSIGN_OR_RETURN(const uint64_t result, core::Execute(call.session(), command, call.call()));
      SetResult(command, result, response);
      return absl::OkStatus();
    });
  }

  core::Core& core_;
  const Doorkeeper& doorkeeper_;
  const CallObserver observer_;
};

}  // namespace

std::unique_ptr<Service> CreateService(core::Core& core, const Doorkeeper& doorkeeper,
                                       CallObserver observer) {
  return std::make_unique<ServiceImpl>(core, doorkeeper, std::move(observer));
}

}  // namespace acceld::rpc
