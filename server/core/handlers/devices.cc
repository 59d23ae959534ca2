#include "server/core/handlers/devices.h"

#include "absl/functional/overload.h"
#include "base/os/host.h"
#include "base/status_macros.h"
#include "server/core/arbiter/gpu_arbiter.h"
#include "server/core/memory/reconcile.h"
#include "server/core/transfer/peer_copy.h"
#include "server/core/workers/warm_workers.h"

namespace acceld::core {
namespace {

// A session may keep any number of lost devices.
constexpr size_t kLastOutputBytes = 64 * kKiB;

// Applies what a worker says, after checking it against what the worker was asked.
class WorkerListener final : public worker::Listener {
 public:
  WorkerListener(std::shared_ptr<Session> session, std::shared_ptr<Device> device)
      : session_(std::move(session)), device_(std::move(device)) {}

  absl::Status OnReplies(std::span<const worker::Reply> replies) override {
    const Session::Lock state(*session_);
    Device& device = *device_;
    if (!device.lost.ok()) return absl::OkStatus();
    device.replies += replies.size();
    for (const worker::Reply& reply : replies) {
      RETURN_IF_ERROR(std::visit(
          absl::Overload(
              [&](const wire::Progress& report) {
                return OnEnded(*state, report.point, reply.error);
              },
              [&](const wire::Timed& report) { return OnTimed(report); },
              [&](const wire::ReadResult& report) { return OnRead(report.point, reply.data); },
              [&](const wire::Failed& report) {
                return OnEnded(*state, report.point, reply.error);
              },
              [&](const wire::Allocated& report) {
                return state->memory.OnAllocated(device, report);
              },
              [&](const wire::AllocationFailed& report) {
                return state->memory.OnAllocationFailed(device, report.buffer, reply.error);
              },
              [&](const wire::Memory& report) { return state->memory.OnReport(device, report); }),
          reply.message));
    }
    return absl::OkStatus();
  }

  absl::Status OnControl(const worker::ControlReply& reply) override {
    const Session::Lock state(*session_);
    Device& device = *device_;
    if (!std::exchange(device.started, true)) {
      if (reply.has_error()) {
        session_->environment().observer.WorkerLost(device.info(), Loss::kFailedStart);
        AbandonDevice(*state, device,
                      WithContext(FromProto(reply.error()), "cannot open " + device.info().name()));
      }
      return absl::OkStatus();
    }
    if (reply.id() == 0 && device.measuring) {
      OnMeasurement(*state, device, reply);
      return absl::OkStatus();
    }
    ++device.answers;
    if (const auto question = device.questions.find(reply.id());
        question != device.questions.end()) {
      question->second = reply;
    } else if (device.abandoned_questions.erase(reply.id()) == 0) {
      return Internal("it answers question ", reply.id(), ", which it was not asked");
    } else if (reply.has_program()) {
      device.Send(wire::Unload{ProgramId{reply.id()}});
    }
    return absl::OkStatus();
  }

  // The session goes on without it, but its memory stays charged.
  bool OnStuck(const absl::Status& cause) override {
    Quarantine& quarantine = session_->environment().quarantine;
    if (order_ == nullptr) {
      order_ = quarantine.Impose(device_->info());
      Detach(*Session::Lock(*session_), Loss::kStuck, cause);
    }
    return !quarantine.given_up();
  }

  void OnExit(const absl::Status& cause) override {
    const Session::Lock state(*session_);
    Device& device = *device_;
    if (std::exchange(order_, nullptr) == nullptr) {
      const Loss death = device.started ? Loss::kCrash : Loss::kFailedStart;
      Detach(*state, device.link.supervisor->limit_exceeded() ? Loss::kResources : death, cause);
    }
    for (HeapCharges& charges : device.charges) {
      for (Reservation* charge : {&charges.used, &charges.driver, &charges.padding, &charges.idle})
        charge->Resize(0);
    }
    device.channel_memory.Resize(0);
    device.ticket = nullptr;
    session_->environment().spares.ReplenishSoon();
  }

 private:
  void Detach(SessionState& state, Loss loss, const absl::Status& cause) {
    Device& device = *device_;
    LoseDevice(state, device, loss,
               WithContext(cause, "device " + device.info().name() + " is lost"));
    device.last_output = device.link.supervisor->output().Take(kLastOutputBytes);
    device.link = {};
    device.staging = nullptr;
    std::erase(state.running, device_);
  }

  absl::StatusOr<Queue*> QueueRunning(const wire::Point& point) const {
    const auto entry = device_->queues.find(point.queue);
    if (entry == device_->queues.end() || point.value > entry->second->forwarded ||
        point.value <= entry->second->timeline.ended()) {
      return Internal("it ends operation ", point.value, " of queue ", point.queue,
                      ", which it was not running");
    }
    return entry->second.get();
  }

  absl::Status OnTimed(const wire::Timed& report) {
    ASSIGN_OR_RETURN(Queue * queue, QueueRunning(report.point));
    if (queue->timings.Add(report.point.value, report.start_nanos, report.end_nanos))
      return absl::OkStatus();
    return Internal("its times for operation ", report.point.value, " are out of order");
  }

  absl::Status OnRead(const wire::Point& point, const std::string& data) {
    ASSIGN_OR_RETURN(Queue * queue, QueueRunning(point));
    const auto read = std::ranges::lower_bound(queue->reads, point.value, {}, &Queue::Read::value);
    if (read == queue->reads.end() || read->value != point.value || read->size != data.size())
      return Internal("operation ", point.value, " is not a read of ", data.size(), " bytes");
    read->data = data;
    return absl::OkStatus();
  }

  absl::Status OnEnded(SessionState& state, const wire::Point& point, const absl::Status& error) {
    ASSIGN_OR_RETURN(Queue * running, QueueRunning(point));
    Queue& queue = *running;
    const uint64_t succeeded = error.ok() ? point.value : point.value - 1;
    for (const Queue::Read& read : queue.reads) {
      if (read.value > succeeded) break;
      if (!read.data) return Internal("it ends read ", read.value, " without its bytes");
    }
    if (error.ok()) {
      state.scheduler.Advance(queue, point.value);
    } else {
      state.scheduler.Fail(queue, point.value, device_->Locate(error));
    }
    return absl::OkStatus();
  }

  const std::shared_ptr<Session> session_;
  const std::shared_ptr<Device> device_;
  Quarantine::Order order_;
};

absl::Status Charge(const Environment& environment, Reservation& reservation, uint64_t bytes,
                    const v1::Device& device) {
  const auto shortage = reservation.TryGrow(bytes);
  if (!shortage) return absl::OkStatus();
  environment.ledger.Announce(*shortage);
  return shortage->ToError(
      absl::StrCat("open ", device.name(), ", whose worker takes ", FormatSize(bytes)));
}

// With nothing charged yet.
std::shared_ptr<Device> MakeDevice(const Session& session, DeviceId id,
                                   const CatalogDevice& choice) {
  Ledger& ledger = session.environment().ledger;
  const Budgets& budgets = session.environment().budgets;
  auto device =
      std::make_shared<Device>(id, choice, Reservation(ledger, {budgets.Heap(kHostHeapId)}),
                               session.environment().holds.HolderOf(choice.info));
  for (int index = 0; index < choice.info.heaps_size(); ++index) {
    auto accounts = session.tenant().AccountsOf(choice.info, index);
    accounts.push_back(session.account());
    const auto& heap = budgets.Heap(choice.info.heaps(index).id());
    device->charges.emplace_back(Reservation(ledger, accounts), Reservation(ledger, accounts),
                                 Reservation(ledger, {heap}),
                                 Reservation(ledger, {heap}, Reservation::Kind::kPooled));
  }
  return device;
}

absl::Status Quarantined(const v1::Device& device) {
  v1::ErrorDetail detail;
  detail.set_reason(v1::ERROR_REASON_NO_DEVICE);
  detail.set_retryable(true);
  return MakeError(detail, absl::StrCat(device.name(),
                                        " is quarantined: a worker on it will not "
                                        "die, so its driver may be stuck"));
}

absl::StatusOr<std::shared_ptr<Device>> StartDevice(SessionState& state,
                                                    const CatalogDevice& choice) {
  const Environment& environment = state.session.environment();
  const v1::Device& info = choice.info;
  if (environment.quarantine.Holds(info)) return Quarantined(info);
  ASSIGN_OR_RETURN(const uint64_t id, state.objects.ClaimId(0));
  ASSIGN_OR_RETURN(const uint64_t queue_id, state.objects.ClaimId(0));
  auto device = MakeDevice(state.session, DeviceId{id}, choice);
  ASSIGN_OR_RETURN(device->ticket, state.session.tenant().TakeWorker());
  const auto charge = [&]() -> absl::Status {
    RETURN_IF_ERROR(
        Charge(environment, device->charges[0].used, info.worker_overhead_bytes(), info));
    return Charge(environment, device->channel_memory, ChannelBytes(), info);
  };
  ASSIGN_OR_RETURN(Spares::Worker worker,
                   environment.spares.Take(
                       choice, charge,
                       std::make_unique<WorkerListener>(state.session.shared_from_this(), device)));
  device->link = std::move(worker.link);
  AllowWorkerMemory(*device, environment.settings);
  device->started = worker.started;
  device->staging = std::make_shared<Staging>(device->link.bulk->staging());
  AddQueue(device, wire::kTransferQueue);
  device->first_queue = TimelineId{queue_id};
  state.objects.Add<Queue>(queue_id, AddQueue(device, device->first_queue));
  state.objects.Add<Device>(static_cast<uint64_t>(device->id), device);
  state.running.push_back(device);
  return device;
}

// The session's worker for `choice`. Starts one if need be, and waits for pools and spares to make
// room for it.
absl::StatusOr<std::shared_ptr<Device>> FindOrStartDevice(Session::Lock& state,
                                                          const CatalogDevice& choice,
                                                          const Call& call) {
  constexpr absl::Duration kRetryInterval = absl::Milliseconds(20);
  const auto is_choice = [&](const auto& device) { return &device->catalog == &choice; };
  for (absl::Duration waited;; waited += kRetryInterval) {
    // A worker on its way out still holds memory that the new one may need.
    RETURN_IF_ERROR(state.Await(call, [&] {
      return std::ranges::none_of(state->running, [&](const auto& device) {
        return is_choice(device) && !device->lost.ok();
      });
    }));
    const auto open = std::ranges::find_if(state->running, is_choice);
    if (open != state->running.end()) return *open;
    auto started = StartDevice(*state, choice);
    if (started.ok()) return started;
    const v1::ErrorDetail detail = DetailOf(started.status());
    if (!detail.has_memory() || waited >= kTrimPatience ||
        detail.memory().available_bytes() < detail.memory().required_bytes()) {
      return OnDevice(started.status(), choice.info.backend(), choice.info.name());
    }
    const absl::Status paused = state.Await(call, [] { return false; }, kRetryInterval);
    if (ReasonOf(paused) != v1::ERROR_REASON_TIMEOUT) return paused;
  }
}

bool HasOpen(Session& session, const CatalogDevice& choice) {
  return session.Inspect([&](const SessionState& state) {
    return std::ranges::any_of(state.running, [&](const auto& device) {
      return &device->catalog == &choice && device->lost.ok();
    });
  });
}

absl::StatusOr<std::shared_ptr<Device>> FindOrStartBetweenHolds(Session& session,
                                                                const CatalogDevice& choice,
                                                                const Call& call) {
  std::unique_ptr<Holds::Hold> gap;
  if (!HasOpen(session, choice)) {
    ASSIGN_OR_RETURN(gap, session.environment().holds.AwaitGap(choice.info, call));
  }
  Session::Lock state(session);
  return FindOrStartDevice(state, choice, call);
}

}  // namespace

std::shared_ptr<Queue> AddQueue(const std::shared_ptr<Device>& device, TimelineId id) {
  device->Send(wire::CreateQueue{id});
  return device->queues[id] = std::make_shared<Queue>(id, device);
}

void RetireQueue(SessionState& state, const std::shared_ptr<Queue>& queue) {
  state.scheduler.WhenEnded({queue, queue->timeline.submitted()}, [queue] {
    queue->device->queues.erase(queue->id);
    queue->device->Send(wire::DestroyQueue{queue->id});
  });
}

absl::StatusOr<v1::OpenDeviceResponse> OpenDevice(Session& session,
                                                  const v1::OpenDeviceRequest& request,
                                                  const Call& call) {
  ASSIGN_OR_RETURN(const auto matches,
                   session.tenant().Select(session.environment().catalog, request.selector()));
  // A session keeps the device that it has open. Otherwise the same kind will do, but no other.
  const auto usable = std::ranges::find_if(matches, [&](const CatalogDevice* match) {
    return match->info.backend() == matches.front()->info.backend() &&
           (!session.environment().quarantine.Holds(match->info) || HasOpen(session, *match));
  });
  const CatalogDevice& choice = usable != matches.end() ? **usable : *matches.front();
  ASSIGN_OR_RETURN(const auto started, FindOrStartBetweenHolds(session, choice, call));
  const Device& device = *started;
  Session::Lock state(session);
  RETURN_IF_ERROR(state.Await(call, [&] { return device.started || !device.lost.ok(); }));
  if (!device.lost.ok()) {
    CloseDevice(*state, static_cast<uint64_t>(device.id)).IgnoreError();
    return device.lost;
  }
  v1::OpenDeviceResponse response;
  response.set_id(static_cast<uint64_t>(device.id));
  response.set_queue(static_cast<uint64_t>(device.first_queue));
  *response.mutable_device() = choice.info;
  return response;
}

void AbandonDevice(SessionState& state, Device& device, const absl::Status& cause) {
  if (!device.lost.ok()) return;
  device.lost = device.Locate(cause);
  device.outbox.clear();
  device.link.supervisor->Kill(device.lost);
  for (const auto& [id, queue] : std::exchange(device.queues, {})) {
    state.scheduler.Lose(*queue, device.lost);
  }
  state.memory.OnDeviceLost(device);
  DropBridges(state, &device);
}

void LoseDevice(SessionState& state, Device& device, Loss loss, const absl::Status& cause) {
  if (!device.lost.ok()) return;
  state.session.Log(absl::LogSeverity::kWarning, PrintableLine(cause.message(), kKiB));
  state.session.environment().observer.WorkerLost(device.info(), loss);
  AbandonDevice(state, device, cause);
  if (device.started) state.events.DeviceLost(device);
}

absl::StatusOr<std::shared_ptr<Device>> CloseDevice(SessionState& state, uint64_t id) {
  ASSIGN_OR_RETURN(auto device, state.objects.Remove<Device>(id));
  AbandonDevice(state, *device, DeviceLost("device ", device->info().name(), " was closed"));
  const auto is_on_it = [&](const auto& object) { return object.device == device; };
  state.objects.RemoveIf<Queue>([&](const Queue& queue) {
    if (is_on_it(queue)) state.events.Forget(queue);
    return is_on_it(queue);
  });
  state.objects.RemoveIf<Mapping>(
      [&](const Mapping& mapping) { return is_on_it(*mapping.buffer); });
  state.objects.RemoveIf<Buffer>(is_on_it);
  state.objects.RemoveIf<Program>(is_on_it);
  state.objects.RemoveIf<Graph>(is_on_it);
  return device;
}

}  // namespace acceld::core
