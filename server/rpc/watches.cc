#include "server/rpc/watches.h"

#include <grpcpp/impl/proto_utils.h>

#include "absl/time/clock.h"
#include "base/status_macros.h"

namespace acceld::rpc {
namespace {

absl::Status CheckWelcome(const core::Core& core, const core::Caller& caller) {
  if (core.stopping()) return Unavailable("the daemon is stopping");
  if (core.tenants().Knows(caller)) return absl::OkStatus();
  return MakeError(v1::ERROR_REASON_UNAUTHENTICATED, "the credentials have been revoked");
}

}  // namespace

absl::Status StreamPressure(core::Core& core, const core::Caller& caller,
                            const grpc::ServerContext& context,
                            grpc::ServerWriter<v1::PressureEvent>& writer) {
  const auto send = [&](const v1::PressureEvent& event) {
    if (caller.MaySee(event.budget().tenant())) writer.Write(event);
  };
  core::PressureFeed::Subscription subscription(core.pressure());
  const v1::ListBudgetsResponse present = core.ListBudgets();
  writer.SendInitialMetadata();
  for (const v1::Budget& budget : present.budgets()) {
    if (!budget.has_soft_limit_bytes() || budget.used_bytes() <= budget.soft_limit_bytes())
      continue;
    v1::PressureEvent event;
    event.set_level(v1::PressureEvent::LEVEL_SOFT);
    *event.mutable_budget() = budget;
    send(event);
  }
  while (!context.IsCancelled()) {
    RETURN_IF_ERROR(CheckWelcome(core, caller));
    if (const auto event = subscription.Next(core::Call::kCheckInterval)) send(*event);
  }
  return absl::OkStatus();
}

absl::Status StreamTrace(core::Core& core, const core::Caller& caller,
                         const grpc::ServerContext& context, const v1::TraceSessionRequest& request,
                         grpc::ServerWriter<v1::TraceSessionResponse>& writer) {
  // Long enough for events to gather into large messages.
  constexpr absl::Duration kInterval = absl::Milliseconds(20);
  ASSIGN_OR_RETURN(const auto trace, core.StartTrace(caller, request));
  writer.SendInitialMetadata();
  while (!trace->exhausted() && !context.IsCancelled()) {
    RETURN_IF_ERROR(CheckWelcome(core, caller));
    if (const auto news = trace->Take()) {
      writer.Write(*news);
    } else {
      absl::SleepFor(kInterval);
    }
  }
  return absl::OkStatus();
}

}  // namespace acceld::rpc
