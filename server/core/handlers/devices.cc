#include "server/core/handlers/devices.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/os/host.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/core/accounting/budgets.h"
#include "server/core/accounting/ledger.h"
#include "server/core/arbiter/gpu_arbiter.h"
#include "server/core/catalog/catalog.h"
#include "server/core/link/output_log.h"
#include "server/core/memory/memory_manager.h"
#include "server/core/model/device.h"
#include "server/core/model/device_memory.h"
#include "server/core/session/environment.h"
#include "server/core/session/memory_waits.h"
#include "server/core/session/session_state.h"
#include "server/core/session/worker_listener.h"
#include "server/core/session/worker_requests.h"
#include "server/core/swapping/shared_heap.h"
#include "server/core/tenancy/tenants.h"
#include "server/core/workers/warm_workers.h"
#include "server/protocol/control.pb.h"
#include "server/protocol/wire.h"

namespace acceld::core {
namespace {

absl::Status ChargeWorker(const Ledger& ledger, Device& device) {
  auto shortage = device.memory().TryCharge(0, device.info().worker_overhead_bytes());
  if (!shortage) shortage = device.memory().TryChargeChannel(ChannelBytes());
  if (!shortage) return absl::OkStatus();
  ledger.Announce(*shortage);
  return shortage->ToError(absl::StrCat("open ", device.info().name(), ", whose worker takes ",
                                        FormatSize(shortage->required)));
}

// With nothing charged yet.
std::shared_ptr<Device> MakeDevice(const Session& session, DeviceId id,
                                   const CatalogDevice& choice) {
  Ledger& ledger = session.environment().ledger;
  const Budgets& budgets = session.environment().budgets;
  DeviceMemory::Charges charges{.channel = Reservation(ledger, {budgets.Heap(kHostHeapId)}),
                                .swapped = Reservation(ledger, {budgets.Heap(kHostHeapId)})};
  for (int index = 0; index < choice.info.heaps_size(); ++index) {
    auto accounts = session.tenant().AccountsOf(choice.info, index);
    accounts.push_back(session.account());
    const auto heap = budgets.Heap(choice.info.heaps(index).id());
    std::erase(accounts, heap);
    charges.heaps.emplace_back(Reservation(ledger, accounts), Reservation(ledger, accounts),
                               Reservation(ledger, {heap}),
                               Reservation(ledger, {heap}, Reservation::Kind::kPooled));
  }
  return std::make_shared<Device>(id, choice, std::move(charges),
                                  session.environment().settings.max_worker_memory);
}

absl::Status Quarantined(const v1::Device& device) {
  v1::ErrorDetail detail;
  detail.set_reason(v1::ERROR_REASON_NO_DEVICE);
  detail.set_retryable(true);
  return MakeError(detail, absl::StrCat(device.name(),
                                        " is quarantined: a worker on it will not "
                                        "die, so its driver may be stuck"));
}

absl::StatusOr<std::shared_ptr<Device>> StartDevice(Session& session, SessionState& state,
                                                    const CatalogDevice& choice, DeviceIds ids) {
  const Environment& environment = session.environment();
  if (environment.quarantine.Contains(choice.info)) return Quarantined(choice.info);
  if (ids.device == 0) {
    ASSIGN_OR_RETURN(ids.device, state.objects().ClaimId(0));
    ASSIGN_OR_RETURN(ids.queue, state.objects().ClaimId(0));
  }
  auto device = MakeDevice(session, DeviceId{ids.device}, choice);
  state.memory().swapping().Attach(*device, session.allowed_priority());
  ASSIGN_OR_RETURN(Tenant::Permit permit, session.tenant().TakeWorker());
  const auto retry = [weak = session.weak_from_this()] {
    // The pending operations are offered again after any task.
    if (const auto alive = weak.lock()) alive->Post([](SessionState&) {});
  };
  auto gpu = std::make_unique<GpuArbiter::Client>(
      environment.arbiters.Of(choice.info),
      GpuArbiter::Owner{session.id(), session.creator().tenant, session.priority(),
                        choice.info.name(), state.scheduler().device_time()},
      retry);
  ASSIGN_OR_RETURN(WarmWorkers::Worker worker,
                   environment.warm_workers.Take(
                       choice, [&] { return ChargeWorker(environment.ledger, *device); },
                       std::make_unique<WorkerListener>(session.shared_from_this(), device)));
  state.devices().Add(device, device->Connect(std::move(worker.link), std::move(permit),
                                              std::move(gpu), TimelineId{ids.queue}));
  if (worker.started) device->MarkStarted();
  return device;
}

// Returns whether other sessions have made room for a worker that was refused for `refusal`.
absl::StatusOr<bool> SwapForWorker(Session::Lock& state, const v1::Device& device,
                                   const v1::ErrorDetail& refusal, const Call& call) {
  const SharedHeap* heap = state->environment().shared_heaps.Of(device);
  if (heap == nullptr || refusal.memory().budget() != heap->account()->name()) return false;
  ASSIGN_OR_RETURN(const auto granted,
                   AwaitCapacity(state, device, {device.worker_overhead_bytes()}, call));
  return !granted->refusal;
}

// The session's worker for `choice`. Starts one if need be, and waits for pools and warm workers to
// give up memory for it.
absl::StatusOr<std::shared_ptr<Device>> FindOrStartDevice(Session& session,
                                                          const CatalogDevice& choice,
                                                          DeviceIds ids, const Call& call) {
  constexpr absl::Duration kRetryInterval = absl::Milliseconds(20);
  Session::Lock state(session);
  const auto is_choice = [&](const auto& device) { return device->catalog().IsSame(choice); };
  for (absl::Duration waited;; waited += kRetryInterval) {
    // A worker on its way out still has memory that the new one may need.
    RETURN_IF_ERROR(state.Await(call, [&] {
      return std::ranges::none_of(state->devices().list(), [&](const auto& device) {
        return is_choice(device) && !device->lost().ok();
      });
    }));
    const auto open = std::ranges::find_if(state->devices().list(), is_choice);
    if (open != state->devices().list().end()) return *open;
    auto started = StartDevice(session, *state, choice, ids);
    if (started.ok()) return started;
    const v1::ErrorDetail detail = DetailOf(started.status());
    ASSIGN_OR_RETURN(const bool swapped, SwapForWorker(state, choice.info, detail, call));
    if (swapped) continue;
    if (!detail.has_memory() || waited >= kTrimTimeout ||
        detail.memory().available_bytes() < detail.memory().required_bytes()) {
      return OnDevice(started.status(), choice.info.backend(), choice.info.name());
    }
    const absl::Status paused = state.Await(call, [] { return false; }, kRetryInterval);
    if (ReasonOf(paused) != v1::ERROR_REASON_TIMEOUT) return paused;
  }
}

bool HasOpen(Session& session, const CatalogDevice& choice) {
  return session.Inspect([&](SessionState& state) {
    return std::ranges::any_of(state.devices().list(), [&](const auto& device) {
      return device->catalog().IsSame(choice) && device->lost().ok();
    });
  });
}

absl::StatusOr<std::shared_ptr<Device>> FindOrStartBetweenLeases(Session& session,
                                                                 const CatalogDevice& choice,
                                                                 DeviceIds ids, const Call& call) {
  std::unique_ptr<GpuArbiter::Turn> turn;
  if (!HasOpen(session, choice)) {
    ASSIGN_OR_RETURN(turn,
                     session.environment().arbiters.Of(choice.info).AwaitTurnToStartWorker(call));
  }
  return FindOrStartDevice(session, choice, ids, call);
}

absl::StatusOr<std::shared_ptr<Device>> OpenStarted(Session& session, const CatalogDevice& choice,
                                                    DeviceIds ids, const Call& call) {
  ASSIGN_OR_RETURN(auto started, FindOrStartBetweenLeases(session, choice, ids, call));
  const Device& device = *started;
  Session::Lock state(session);
  RETURN_IF_ERROR(
      state.Await(call, [&] { return device.worker().started() || !device.lost().ok(); }));
  if (!device.lost().ok()) {
    state->devices().Close(static_cast<uint64_t>(device.id())).IgnoreError();
    return device.lost();
  }
  return started;
}

absl::StatusOr<v1::OpenDeviceResponse> OpenChoice(Session& session, const CatalogDevice& choice,
                                                  const Call& call) {
  ASSIGN_OR_RETURN(const auto device, OpenStarted(session, choice, {}, call));
  v1::OpenDeviceResponse response;
  response.set_id(static_cast<uint64_t>(device->id()));
  response.set_queue(static_cast<uint64_t>(device->first_queue()));
  *response.mutable_device() = choice.info;
  return response;
}

}  // namespace

absl::StatusOr<v1::OpenDeviceResponse> OpenDevice(Session& session,
                                                  const v1::OpenDeviceRequest& request,
                                                  const Call& call) {
  const auto catalog = session.environment().catalog.Get();
  ASSIGN_OR_RETURN(auto choices, session.tenant().Select(*catalog, request.selector()));
  const CatalogDevice& best = *choices.front();
  // A session keeps the device that it has open. Otherwise the same kind will do, but no other.
  std::erase_if(choices, [&](const CatalogDevice* match) {
    return match->info.backend() != best.info.backend() ||
           (session.environment().quarantine.Contains(match->info) && !HasOpen(session, *match));
  });
  std::ranges::stable_partition(choices, [&](const CatalogDevice* choice) {
    return !choice->exclusive_group.empty() && HasOpen(session, *choice);
  });
  // An exclusive device may be in use, by a session or by a program that the daemon cannot see.
  absl::Status refusal;
  for (const CatalogDevice* choice : choices) {
    auto opened = OpenChoice(session, *choice, call);
    if (opened.ok() || choice->exclusive_group.empty()) return opened;
    refusal.Update(opened.status());
  }
  return refusal.ok() ? OpenChoice(session, best, call) : refusal;
}

absl::StatusOr<std::shared_ptr<Device>> ReopenDevice(Session& session, const CatalogDevice& choice,
                                                     DeviceIds ids, const Call& call) {
  if (!HasOpen(session, choice)) return OpenStarted(session, choice, ids, call);
  return MakeError(v1::ERROR_REASON_NO_DEVICE,
                   absl::StrCat("it had two devices, and only ", choice.info.name(), " is left"));
}

absl::StatusOr<v1::ReadOutputResponse> ReadOutput(Session& session,
                                                  const v1::ReadOutputRequest& request,
                                                  const Call& call) {
  ASSIGN_OR_RETURN(const auto device, session.Share<Device>(request.device()));
  worker::ControlRequest control;
  control.mutable_flush_output();
  worker::Output output;
  const auto take = [&](SessionState&, const worker::ControlReply&) {
    output = device->worker().TakeOutput();
    return absl::OkStatus();
  };
  if (const absl::Status flushed = CallWorker(session, *device, control, call, take);
      !flushed.ok()) {
    Session::Lock state(session);
    if (device->lost().ok()) return device->Locate(flushed);
    RETURN_IF_ERROR(state.Await(call, [&] { return !device->worker().connected(); }));
    output = device->worker().TakeOutput();
  }
  v1::ReadOutputResponse response;
  response.set_text(std::move(output.text));
  response.set_dropped_bytes(output.dropped_bytes);
  return response;
}

}  // namespace acceld::core
