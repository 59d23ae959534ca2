#include "server/core/parking/snapshot.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "base/api/errors.h"
#include "base/crypto.h"
#include "base/status_macros.h"
#include "server/core/handlers/buffer_queries.h"
#include "server/core/link/output_log.h"
#include "server/core/model/buffer.h"
#include "server/core/model/gate.h"
#include "server/core/model/graph.h"
#include "server/core/model/object_table.h"
#include "server/core/model/operation.h"
#include "server/core/model/point.h"
#include "server/core/model/queue.h"
#include "server/core/model/resource.h"
#include "server/core/model/submitted_request.h"  // IWYU pragma: keep
#include "server/core/parking/quiescence.h"
#include "server/core/session/session_state.h"
#include "server/core/session/worker_requests.h"
#include "server/core/validation/checks.h"
#include "server/protocol/control.pb.h"
#include "server/protocol/wire.h"

namespace acceld::core {
namespace {

template <typename T>
using ById = std::map<uint64_t, std::shared_ptr<T>>;

template <typename T>
uint64_t IdOf(const T& object) {
  return static_cast<uint64_t>(object.id);
}

// Everything that a session needs: what has an id, and whatever those or pending operations use.
struct Reachable {
  explicit Reachable(SessionState& state) {
    const ObjectTable& objects = state.objects();
    objects.ForEach<Buffer>([this](const auto& buffer) { Add(buffer); });
    objects.ForEach<Mapping>([this](const auto& mapping) { Add(mapping->buffer); });
    objects.ForEach<Program>([this](const auto& program) { Add(program); });
    objects.ForEach<Graph>([this](const auto& graph) { Add(graph); });
    objects.ForEach<Gate>([this](const auto& gate) { AddTimeline(gate); });
    objects.ForEach<Queue>([this](const auto& queue) { AddTimeline(queue); });
    for (const auto& device : state.devices().list()) {
      for (const auto& [id, queue] : device->queues()) {
        if (id != wire::kTransferQueue) AddPending(queue);
      }
    }
  }

  void Add(const std::shared_ptr<Buffer>& buffer) {
    buffers.emplace(IdOf(*buffer), buffer);
    Add(buffer->program);
  }
  void Add(const std::shared_ptr<Program>& program) {
    if (program != nullptr) programs.emplace(IdOf(*program), program);
  }
  void Add(const std::shared_ptr<Graph>& graph) {
    if (graph == nullptr || !graphs.emplace(IdOf(*graph), graph).second) return;
    for (const auto& [id, member] : graph->buffers) Add(member.buffer);
    for (const auto& [id, program] : graph->programs) Add(program);
  }
  void AddTimeline(std::shared_ptr<TimelineOwner> owner) {
    while (timelines.emplace(IdOf(*owner), owner).second && owner->AsQueue() == nullptr) {
      const auto& bound = static_cast<const Gate&>(*owner).bound;
      if (!bound) return;
      owner = bound->owner;
    }
  }
  void AddPending(const std::shared_ptr<Queue>& queue) {
    AddTimeline(queue);
    for (const Operation& operation : queue->pending) {
      for (const Point& wait : operation.waits) AddTimeline(wait.owner);
      if (operation.request == nullptr) continue;
      for (const auto& buffer : operation.request->buffers) Add(buffer);
      Add(operation.request->program);
      Add(operation.request->graph);
    }
  }

  ById<Buffer> buffers;
  ById<Program> programs;
  ById<Graph> graphs;
  ById<TimelineOwner> timelines;
};

// Whether its worker still has it. A refused operation can name an object without keeping it.
bool IsKept(const Resource& resource) { return resource.ref_count > 0; }

// Has the worker give its buffers' addresses, and pass on what kernels have printed.
absl::Status QueryWorker(Session& session, const std::shared_ptr<Device>& device,
                         const Call& call) {
  BufferList buffers;
  session.Inspect([&](SessionState& state) {
    for (const auto& [id, buffer] : Reachable(state).buffers) {
      if (buffer->device != device || !IsKept(*buffer)) continue;
      ++buffers.emplace_back(buffer)->ref_count;
    }
  });
  const absl::Cleanup release = [&] {
    const Session::Lock state(session);
    for (const auto& buffer : buffers) state->memory().Release(buffer);
  };
  RETURN_IF_ERROR(ConfirmAllocations(session, buffers, call));
  worker::ControlRequest flush;
  flush.set_id(kParkingRequestId);
  flush.mutable_flush_output();
  return CallWorker(session, *device, flush, call, [](auto&, auto&) { return absl::OkStatus(); });
}

}  // namespace

// The session's lock is held for its whole life.
class Snapshot::Builder {
 public:
  Builder(SessionState& state, Snapshot& snapshot)
      : state_(state),
        objects_(state.objects()),
        snapshot_(snapshot),
        saved_(snapshot.description_) {}

  void Build() {
    objects_.Save(saved_);
    saved_.set_sequence(state_.scheduler().sequence());
    state_.events().Save(*saved_.mutable_events());
    state_.reports().Save(saved_);
    objects_.ForEach<Device>([this](const auto& device) { AddDevice(device); });

    const Reachable reachable(state_);
    BufferList buffers;
    for (const auto& [id, buffer] : reachable.buffers) buffers.push_back(buffer);
    std::ranges::stable_sort(buffers, {}, &Buffer::address);
    for (const auto& buffer : buffers) AddBuffer(buffer);
    for (const auto& [id, program] : reachable.programs) AddProgram(program);
    for (const auto& [id, graph] : reachable.graphs) AddGraph(*graph);
    objects_.ForEachWithId<Mapping>(
        [this](uint64_t id, const auto& mapping) { AddMapping(id, *mapping); });
    for (const auto& [id, owner] : reachable.timelines) AddTimeline(*owner);
    std::ranges::sort(*saved_.mutable_pending(), {}, &parked::PendingOperation::sequence);
  }

 private:
  struct Place {
    parked::Device* saved = nullptr;
    // An index into the snapshot's devices, or -1 for one that is lost.
    int contents = -1;
  };

  // Null for an object that is gone, or whose device has been closed.
  const Place* PlaceOf(const Resource& resource) const {
    const auto place = places_.find(resource.device.get());
    return place != places_.end() && IsKept(resource) ? &place->second : nullptr;
  }
  template <typename T>
  bool IsRemoved(const T& object) const {
    return objects_.Peek<T>(IdOf(object)) == nullptr;
  }

  void AddDevice(const std::shared_ptr<Device>& device) {
    Place& place = places_[device.get()] = {saved_.add_devices()};
    parked::Device& saved = *place.saved;
    saved.set_id(static_cast<uint64_t>(device->id()));
    *saved.mutable_info() = device->info();
    saved.set_first_queue(static_cast<uint64_t>(device->first_queue()));
    worker::Output output = device->worker().TakeOutput();
    saved.mutable_output()->set_text(output.text);
    saved.mutable_output()->set_dropped_bytes(output.dropped_bytes);
    device->worker().KeepOutput(std::move(output));
    if (!device->lost().ok()) {
      *saved.mutable_lost() = ToProto(device->lost());
      return;
    }
    saved.set_has_failures(device->has_failed_bytes());
    place.contents = static_cast<int>(snapshot_.devices_.size());
    snapshot_.devices_.push_back({.device = device, .has_failures = saved.has_failures()});
  }

  static absl::Status NotParked(const Buffer& buffer) {
    // A copy of shared memory would seem to work, while the other program saw none of it.
    const char* why = buffer.codec
                          ? "it was a video codec; make another, and begin at a key frame"
                          : "it was shared with another program; export or import it again";
    return BlameCommand(UnknownObject("buffer ", buffer.id, " did not survive parking: ", why),
                        "resume", IdOf(buffer));
  }

  void AddBuffer(const std::shared_ptr<Buffer>& buffer) {
    const Place* place = PlaceOf(*buffer);
    if (place == nullptr) return;
    if (!buffer->error.ok() || buffer->is_native || buffer->codec) {
      if (IsRemoved(*buffer)) return;
      parked::FailedObject& failed = *saved_.add_failed();
      failed.set_kind(Buffer::kKind);
      failed.set_id(IdOf(*buffer));
      *failed.mutable_error() = ToProto(buffer->error.ok() ? NotParked(*buffer) : buffer->error);
      return;
    }
    parked::Buffer& saved = *place->saved->add_buffers();
    *saved.mutable_info() = Describe(*buffer);
    saved.mutable_info()->set_address(buffer->address);
    saved.set_removed(IsRemoved(*buffer));
    saved.set_address_read(buffer->address_read);
    saved.set_mappable(buffer->share);
    if (place->contents < 0) return;
    if (buffer->program != nullptr) {
      saved.mutable_symbol()->set_program(IdOf(*buffer->program));
      saved.mutable_symbol()->set_name(*buffer->symbol);
    } else if (buffer->shared != nullptr) {
      saved.mutable_shared()->set_index(AddShared(buffer->shared));
      saved.mutable_shared()->set_imported(buffer->imported);
    }
    if (buffer->IsOwn())
      ++snapshot_.devices_[place->contents].buffers.emplace_back(buffer)->ref_count;
  }

  uint32_t AddShared(const std::shared_ptr<const SharedBytes>& bytes) {
    const auto [entry, is_new] = shared_.emplace(bytes.get(), snapshot_.shared_.size());
    if (is_new) {
      snapshot_.shared_.push_back(bytes);
      parked::SharedBuffer& saved = *saved_.add_shared();
      saved.set_name(bytes->name);
      saved.set_identity(bytes->identity);
      saved.set_size(bytes->size);
      *saved.mutable_layout() = bytes->layout;
    }
    return entry->second;
  }

  void AddProgram(const std::shared_ptr<Program>& program) {
    const Place* place = PlaceOf(*program);
    if (place == nullptr) return;
    parked::Program& saved = *place->saved->add_programs();
    saved.set_id(IdOf(*program));
    saved.set_removed(IsRemoved(*program));
    saved.set_kernels_sha256(KernelsDigest(program->description));
    if (place->contents >= 0)
      ++snapshot_.devices_[place->contents].programs.emplace_back(program)->ref_count;
  }

  void AddGraph(const Graph& graph) {
    const Place* place = PlaceOf(graph);
    if (place == nullptr) return;
    parked::Graph& saved = *place->saved->add_graphs();
    saved.set_id(IdOf(graph));
    saved.set_removed(IsRemoved(graph));
    if (place->contents >= 0) saved.mutable_nodes()->Assign(graph.nodes.begin(), graph.nodes.end());
  }

  void AddMapping(uint64_t id, const Mapping& mapping) {
    const Place* place = PlaceOf(*mapping.buffer);
    if (place == nullptr) return;
    parked::Mapping& saved = *place->saved->add_mappings();
    saved.set_id(id);
    *saved.mutable_range() = MakeRange(IdOf(*mapping.buffer), mapping.offset, mapping.size);
  }

  void AddTimeline(TimelineOwner& owner) {
    const Queue* queue = owner.AsQueue();
    if (queue != nullptr && (!IsRemoved(*queue) || !queue->pending.empty())) {
      AddQueue(*queue);
      return;
    }
    parked::Gate& saved = *saved_.add_gates();
    saved.set_id(IdOf(owner));
    saved.set_removed(objects_.Peek<Gate>(IdOf(owner)) == nullptr);
    saved.set_examined(owner.examined);
    owner.timeline.Save(*saved.mutable_timeline());
    if (queue == nullptr) state_.gates().Save(static_cast<const Gate&>(owner), saved);
  }

  void AddQueue(const Queue& queue) {
    parked::Queue& saved = *places_.at(queue.device.get()).saved->add_queues();
    saved.set_id(IdOf(queue));
    saved.set_removed(IsRemoved(queue));
    saved.set_examined(queue.examined);
    queue.timeline.Save(*saved.mutable_timeline());
    queue.timings.ForEach([&](uint64_t value, int64_t start_nanos, int64_t end_nanos) {
      parked::Queue::Timing& timing = *saved.add_timings();
      timing.set_value(value);
      timing.set_start_nanos(start_nanos);
      timing.set_end_nanos(end_nanos);
    });
    for (const Operation& operation : queue.pending) {
      parked::PendingOperation& pending = *saved_.add_pending();
      pending.set_request(operation.request->request);
      pending.set_sequence(operation.submitter.sequence);
      if (const absl::Status& refusal = operation.request->refusal; !refusal.ok())
        *pending.mutable_refusal() = ToProto(refusal);
    }
  }

  SessionState& state_;
  const ObjectTable& objects_;
  Snapshot& snapshot_;
  parked::Session& saved_;
  std::map<const Device*, Place> places_;
  std::map<const SharedBytes*, uint32_t> shared_;
};

absl::StatusOr<std::unique_ptr<Snapshot>> Snapshot::Take(Session& session, const Call& call) {
  for (const auto& device : session.Inspect([](auto& state) { return state.devices().list(); }))
    RETURN_IF_ERROR(QueryWorker(session, device, call));
  std::unique_ptr<Snapshot> snapshot;
  {
    const Session::Lock state(session);
    RETURN_IF_ERROR(state->ended());
    if (!IsQuiescent(*state)) return nullptr;
    snapshot.reset(new Snapshot(session));
    state->gates().Suspend();
    Builder(*state, *snapshot).Build();
  }
  session.retries().Save(snapshot->description_);
  return snapshot;
}

Snapshot::~Snapshot() {
  const Session::Lock state(session_);
  state->gates().Resume();
  for (const DeviceContents& contents : devices_) {
    for (const auto& buffer : contents.buffers) state->memory().Release(buffer);
    for (const auto& program : contents.programs) state->memory().Release(program);
  }
  devices_.clear();
}

std::string KernelsDigest(const v1::Program& description) {
  Sha256Stream digest;
  for (const v1::Kernel& kernel : description.kernels())
    digest.Add({kernel.name().c_str(), kernel.name().size() + 1});
  return digest.Finish();
}

}  // namespace acceld::core
