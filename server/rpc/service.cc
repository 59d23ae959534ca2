#include "server/rpc/service.h"

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/cluster.pb.h"
#include "acceld/v1/command.pb.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "acceld/v1/program.pb.h"
#include "acceld/v1/session.pb.h"
#include "base/api/errors.h"
#include "base/clock.h"
#include "base/grpc/grpc_support.h"
#include "base/os/local_process.h"
#include "base/status_macros.h"
#include "server/core/catalog/catalog.h"
#include "server/core/handlers/benchmark.h"
#include "server/core/handlers/buffer_queries.h"
#include "server/core/handlers/commands.h"
#include "server/core/handlers/compile.h"
#include "server/core/handlers/devices.h"
#include "server/core/handlers/programs.h"
#include "server/core/handlers/sharing.h"
#include "server/core/handlers/tickets.h"
#include "server/core/handlers/waits.h"
#include "server/core/session/session.h"
#include "server/core/tenancy/tenants.h"
#include "server/core/transfer/cached_write.h"
#include "server/core/transfer/transfers.h"
#include "server/core/util/call.h"
#include "server/core/util/retry_cache.h"
#include "server/rpc/bulk.h"
#include "server/rpc/calls/authenticator.h"
#include "server/rpc/calls/call_context.h"
#include "server/rpc/calls/exchange.h"
#include "server/rpc/session_call.h"
#include "server/rpc/watches.h"

namespace acceld::rpc {
namespace {

using core::Caller;
using Context = CallContext;
using Message = google::protobuf::Message;

enum class Retries : uint8_t { kRunAgain, kRunOnce };

template <typename Entries>
void CopyVisible(const Caller& caller, const Entries& all, Entries& visible) {
  for (const auto& entry : all) {
    if (caller.MaySee(entry.tenant())) *visible.Add() = entry;
  }
}

// Runs `handle`, unless the call has a retry key that `retries` has the answer for.
absl::Status Once(core::RetryCache* retries, const Context& context, const Message& request,
                  Message& response, absl::FunctionRef<absl::Status()> handle) {
  const std::string_view key = Metadata(context, kRetryKey);
  if (key.empty() || retries == nullptr) return handle();
  std::string identity(request.GetTypeName());
  {
    google::protobuf::io::StringOutputStream sink(&identity);
    google::protobuf::io::CodedOutputStream coded(&sink);
    coded.SetSerializationDeterministic(true);
    request.SerializeToCodedStream(&coded);
  }
  ASSIGN_OR_RETURN(const std::string answer, retries->Run(key, identity, CallOf(context),
                                                          [&]() -> absl::StatusOr<std::string> {
                                                            RETURN_IF_ERROR(handle());
                                                            return response.SerializeAsString();
                                                          }));
  return response.ParseFromString(answer) ? absl::OkStatus()
                                          : Internal("a stored answer is corrupt");
}

// Serves a unary call. `handle` takes its request, and returns a StatusOr of its response.
template <typename Request, typename Handler>
absl::Status Answer(Exchange& exchange, core::RetryCache* retries, Handler handle) {
  Request request;
  RETURN_IF_ERROR(exchange.ReadFirst(request));
  typename decltype(handle(request))::value_type response;
  RETURN_IF_ERROR(Once(retries, exchange.context(), request, response, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(response, handle(request));
    return absl::OkStatus();
  }));
  exchange.WriteLast(response);
  return absl::OkStatus();
}

template <typename Response>
absl::StatusOr<Response> Fine(Response response) {
  return response;
}

absl::StatusOr<v1::Done> DoneIf(const absl::Status& status) {
  RETURN_IF_ERROR(status);
  return v1::Done();
}

absl::StatusOr<v1::ListDevicesResponse> ListUsable(const core::Tenant& tenant,
                                                   const core::Catalog& catalog,
                                                   const v1::ListDevicesRequest& request) {
  v1::ListDevicesResponse listing;
  if (request.has_selector()) {
    ASSIGN_OR_RETURN(const auto matches, tenant.Select(catalog, request.selector()));
    for (const auto* device : matches) *listing.add_devices() = device->info;
    return listing;
  }
  for (const auto& device : catalog.devices()) {
    if (tenant.MayUse(device.info)) *listing.add_devices() = device.info;
  }
  return listing;
}

absl::StatusOr<v1::SessionInfo> DescribeSession(core::Session& session,
                                                const v1::GetSessionRequest&, const core::Call&) {
  return session.Describe();
}

absl::StatusOr<v1::WriteBufferResponse> StopSessionWrite(core::Session& session,
                                                         const v1::StopWriteRequest& request,
                                                         const core::Call& call) {
  ASSIGN_OR_RETURN(const uint64_t landed, session.writes().Stop(request.write_id(), call));
  v1::WriteBufferResponse response;
  response.set_size(landed);
  return response;
}

void SetResult(const v1::Command&, uint64_t, v1::Done&) {}

void SetResult(const v1::Command&, uint64_t id, v1::Created& response) { response.set_id(id); }

void SetResult(const v1::Command& command, uint64_t result, v1::SyncPoint& response) {
  response.set_timeline(command.has_submit() ? command.submit().queue() : result);
  response.set_value(command.has_submit() ? result : 1);
}

template <typename Response>
absl::StatusOr<Response> RunCommand(const SessionCall& call, const Context& context,
                                    const v1::Command& command) {
  // A client that streams waits for capacity in unary calls, as it does in its stream.
  const auto when_full =
      Metadata(context, kAfterBatchKey).empty() ? core::WhenFull::kRefuse : core::WhenFull::kWait;
  ASSIGN_OR_RETURN(const uint64_t result,
                   core::Execute(call.session(), command, call.call(), when_full));
  Response response;
  SetResult(command, result, response);
  return response;
}

class ServiceImpl final : public Service {
 public:
  ServiceImpl(core::Core& core, Dispatcher& dispatcher, Peers& peers, const Endpoints& endpoints,
              CallObserver observer)
      : core_(core), dispatcher_(dispatcher), observer_(std::move(observer)) {
    AddListings();
    AddSessionLife();
    AddSessionCalls();
    AddCommands();
    AddClusterCalls(peers);
    InTenant<v1::CreateAttachTokenRequest>(
        "CreateAttachToken",
        [attach = endpoints.attach](auto& caller, auto&, auto&) { return attach(caller); });
  }

 private:
  void AddListings() {
    InTenant<v1::GetServerInfoRequest>("GetServerInfo", [this](const Caller& caller, auto&, auto&) {
      v1::ServerInfo info = core_.Describe();
      info.set_tenant(caller.tenant->name());
      info.set_user(caller.User());
      info.set_admin(caller.tenant->policy()->admin);
      return Fine(std::move(info));
    });
    InTenant<v1::ListBackendsRequest>("ListBackends", [this](auto&, auto&, auto&) {
      const std::vector<v1::Backend> backends = core_.catalog()->backends();
      v1::ListBackendsResponse listing;
      listing.mutable_backends()->Assign(backends.begin(), backends.end());
      return Fine(std::move(listing));
    });
    InTenant<v1::ListDevicesRequest>("ListDevices", [this](auto& caller, auto& request, auto&) {
      return ListUsable(*caller.tenant, *core_.catalog(), request);
    });
    InTenant<v1::ListBudgetsRequest>("ListBudgets", [this](auto& caller, auto&, auto&) {
      v1::ListBudgetsResponse listing;
      CopyVisible(caller, core_.ListBudgets().budgets(), *listing.mutable_budgets());
      return Fine(std::move(listing));
    });
    InTenant<v1::ListSessionsRequest>("ListSessions", [this](auto& caller, auto&, auto&) {
      v1::ListSessionsResponse listing;
      CopyVisible(caller, core_.ListSessions().sessions(), *listing.mutable_sessions());
      return Fine(std::move(listing));
    });
    InTenant<v1::CompileRequest>("Compile", [this](auto& caller, auto& request, auto& context) {
      return core::Compile(core_.environment(), *caller.tenant, request, CallOf(context));
    });
    Add("WatchPressure", std::bind_front(StreamPressure, std::ref(core_)));
    Add("TraceSession", std::bind_front(StreamTrace, std::ref(core_)));
  }

  void AddSessionLife() {
    InTenant<v1::CreateSessionRequest>(
        "CreateSession",
        [this](auto& caller, auto& request, auto& context) {
          const std::string_view process =
              caller.credentials.user ? Metadata(context, LocalProcess::kMetadataKey) : "";
          return core_.sessions().Create(caller, request, LocalProcess::Find(process));
        },
        Retries::kRunOnce);
    InTenant<v1::CloseSessionRequest>(
        "CloseSession",
        [this](auto& caller, auto&, auto& context) {
          return DoneIf(
              core_.sessions().Close(caller, Metadata(context, kSessionKey), CallOf(context)));
        },
        Retries::kRunOnce);
    InTenant<v1::EndSessionRequest>(
        "EndSession",
        [this](auto& caller, auto& request, auto& context) {
          return DoneIf(core_.sessions().EndById(caller, request.id(), CallOf(context)));
        },
        Retries::kRunOnce);
    // Not as a call of the session, which would count as activity and keep a drain from ending.
    InTenant<v1::RenewLeaseRequest>("RenewLease", [this](auto& caller, auto&, auto& context) {
      return DoneIf(
          core_.sessions().Find(caller, Metadata(context, kSessionKey), CallOf(context)).status());
    });
  }

  void AddSessionCalls() {
    Unary("GetSession", DescribeSession);
    Unary("OpenDevice", core::OpenDevice);
    Unary("GetBuffer", core::GetBuffer);
    Unary("WriteFromCache", core::WriteFromCache);
    Unary("StopWrite", StopSessionWrite);
    Unary("ShareBuffer", core::ShareBuffer);
    Unary("OpenSharedBuffer", core::OpenSharedBuffer);
    Unary("LoadProgram", core::LoadProgram);
    Unary("Validate", core::Validate);
    Unary("GetProgram", core::GetProgram);
    Unary("GetOccupancy", core::GetOccupancy);
    Unary("OpenSymbol", core::OpenSymbol);
    Unary("ReadOutput", core::ReadOutput);
    Unary("Benchmark", core::Benchmark);
    Unary("Poll", core::Poll);
    Unary("Wait", core::Wait);
    Unary("WaitIdle", core::WaitIdle);
    InSession("WriteBuffer", std::bind_front(ServeWrite, core::Through::kBuffer));
    InSession("FlushMapping", std::bind_front(ServeWrite, core::Through::kMapping));
    InSession("ReadBuffer", std::bind_front(ServeRead, core::Through::kBuffer));
    InSession("InvalidateMapping", std::bind_front(ServeRead, core::Through::kMapping));
  }

  void AddCommands() {
    using v1::Command;
    AsCommand<v1::SyncPoint>("Submit", &Command::mutable_submit);
    AsCommand<v1::Created>("AllocateBuffer", &Command::mutable_allocate_buffer);
    AsCommand<v1::Done>("FreeBuffer", &Command::mutable_free_buffer);
    AsCommand<v1::Created>("MapBuffer", &Command::mutable_map_buffer);
    AsCommand<v1::Done>("UnmapBuffer", &Command::mutable_unmap_buffer);
    AsCommand<v1::Created>("CreateGraph", &Command::mutable_create_graph);
    AsCommand<v1::Done>("DestroyGraph", &Command::mutable_destroy_graph);
    AsCommand<v1::Created>("CreateQueue", &Command::mutable_create_queue);
    AsCommand<v1::Done>("DestroyQueue", &Command::mutable_destroy_queue);
    AsCommand<v1::Done>("ResumeQueue", &Command::mutable_resume_queue);
    AsCommand<v1::Done>("UnloadProgram", &Command::mutable_unload_program);
    AsCommand<v1::Done>("CloseDevice", &Command::mutable_close_device);
    AsCommand<v1::SyncPoint>("CreateGate", &Command::mutable_create_gate);
    AsCommand<v1::Done>("SignalGate", &Command::mutable_signal_gate);
    AsCommand<v1::Done>("DestroyGate", &Command::mutable_destroy_gate);
  }

  void AddClusterCalls(Peers& peers) {
    InTenant<v1::FindRoomRequest>("FindRoom", [this](auto& caller, auto& request, auto&) {
      return core_.FindRoom(*caller.tenant, request);
    });
    InSession("CreateTicket", [this](const SessionCall& call, Exchange& exchange) {
      return Answer<v1::CreateTicketRequest>(
          exchange, &call.session().retries(), [&](const auto& request) {
            return core::CreateTicket(call.session(), core_.boot_id(), request, call.call());
          });
    });
    InSession("SendBuffer", [&peers](const SessionCall& call, Exchange& exchange) {
      return Answer<v1::SendBufferRequest>(
          exchange, &call.session().retries(), [&](const auto& request) {
            return peers.Send(call, exchange.context().grpc(), request);
          });
    });
    const auto redeem = [this](Authenticator::Call& admission, const Context& context) {
      auto ticket = core::RedeemTicket(core_.sessions().Sessions(), Metadata(context, kTicketKey));
      const absl::Status verdict =
          ticket.ok() ? admission.Admit(ticket->session->creator()) : ticket.status();
      if (verdict.ok()) return ticket;
      admission.Refuse(verdict);
      return decltype(ticket)(verdict);
    };
    AddChecked("ReceiveBuffer", redeem, ServeReceive);
  }

  void Add(std::string_view method, std::function<absl::Status(const Caller&, Exchange&)> handle) {
    AddChecked(
        method,
        [](Authenticator::Call& admission, const Context&) { return admission.Authenticate(); },
        [handle = std::move(handle)](const Caller& caller, Exchange& exchange) -> absl::Status {
          ASSIGN_OR_RETURN(const auto permit, caller.tenant->TakeCall());
          return handle(caller, exchange);
        });
  }

  // `check` looks at a call before it has a thread, and before any of its bytes are read. It
  // returns a StatusOr of what `handle` then takes.
  template <typename Check, typename Handle>
  void AddChecked(std::string_view method, Check check, Handle handle) {
    const auto* described = google::protobuf::DescriptorPool::generated_pool()->FindMethodByName(
        absl::StrCat(v1::Acceld::service_full_name(), ".", method));
    CHECK(described != nullptr) << method;
    MarkMethodGeneric(described->index());
    const auto choose = [this, method, check, handle = std::move(handle)](
                            Authenticator::Call& admission, const Context& context) {
      return [this, method, &handle, start = MonotonicNow(),
              checked = check(admission, context)](Exchange& exchange) {
        const absl::Status status = checked.ok() ? handle(*checked, exchange) : checked.status();
        observer_(method, status, MonotonicNow() - start);
        return status;
      };
    };
    dispatcher_.Add(absl::StrCat("/", v1::Acceld::service_full_name(), "/", method), choose);
  }

  // A unary call that needs no session. `handle` takes the caller, the request and the context.
  template <typename Request, typename Handler>
  void InTenant(std::string_view method, Handler handle, Retries retries = Retries::kRunAgain) {
    Add(method, [handle, retries](const Caller& caller, Exchange& exchange) {
      return Answer<Request>(
          exchange, retries == Retries::kRunOnce ? &caller.tenant->retries() : nullptr,
          [&](const Request& request) { return handle(caller, request, exchange.context()); });
    });
  }

  void InSession(std::string_view method,
                 std::function<absl::Status(const SessionCall&, Exchange&)> handle) {
    Add(method, [this, handle = std::move(handle)](const Caller& caller, Exchange& exchange) {
      const SessionCall call(core_, caller, exchange.context());
      return call.status().ok() ? call.session().Explain(handle(call, exchange)) : call.status();
    });
  }

  template <typename Request, typename Response>
  void Unary(std::string_view method,
             absl::StatusOr<Response> (*handle)(core::Session&, const Request&,
                                                const core::Call&)) {
    InSession(method, [handle](const SessionCall& call, Exchange& exchange) {
      return Answer<Request>(exchange, &call.session().retries(), [&](const Request& request) {
        return handle(call.session(), request, call.call());
      });
    });
  }

  // A call that is one command of a batch.
  template <typename Response, typename Request>
  void AsCommand(std::string_view method, Request* (v1::Command::*field)()) {
    InSession(method, [field](const SessionCall& call, Exchange& exchange) {
      return Answer<Request>(exchange, &call.session().retries(), [&](Request& request) {
        v1::Command command;
        (command.*field)()->Swap(&request);
        return RunCommand<Response>(call, exchange.context(), command);
      });
    });
  }

  core::Core& core_;
  Dispatcher& dispatcher_;
  const CallObserver observer_;
};

}  // namespace

std::unique_ptr<Service> CreateService(core::Core& core, Dispatcher& dispatcher, Peers& peers,
                                       const Endpoints& endpoints, CallObserver observer) {
  return std::make_unique<ServiceImpl>(core, dispatcher, peers, endpoints, std::move(observer));
}

}  // namespace acceld::rpc
