#include "server/core/parking/restore_device.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "acceld/v1/command.pb.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "acceld/v1/session.pb.h"
#include "base/api/errors.h"
#include "base/ipc/shared_memory.h"
#include "base/os/file.h"
#include "base/status_macros.h"
#include "server/core/handlers/buffer_queries.h"
#include "server/core/handlers/devices.h"
#include "server/core/handlers/graphs.h"
#include "server/core/handlers/programs.h"
#include "server/core/handlers/sharing.h"
#include "server/core/memory/memory_manager.h"
#include "server/core/model/buffer.h"
#include "server/core/model/graph.h"
#include "server/core/model/object_table.h"
#include "server/core/model/program.h"
#include "server/core/model/queue.h"
#include "server/core/parking/snapshot.h"
#include "server/core/session/memory_waits.h"
#include "server/core/session/worker_requests.h"
#include "server/core/util/observer.h"
#include "server/protocol/control.pb.h"
#include "server/protocol/wire.h"

namespace acceld::core {
namespace {

// Such an error stops the resuming, which can be tried again. Any other costs only one object.
bool MayPass(const absl::Status& error) {
  switch (ReasonOf(error)) {
    case v1::ERROR_REASON_OUT_OF_MEMORY:
    case v1::ERROR_REASON_DEVICE_LOST:
    case v1::ERROR_REASON_TIME_LIMIT:
    case v1::ERROR_REASON_CANCELLED:
    case v1::ERROR_REASON_UNAVAILABLE:
    case v1::ERROR_REASON_SESSION_ENDED:
      return true;
    default:
      return false;
  }
}

// Makes the object's id stand for the error.
template <typename T>
void AddUnrestored(SessionState& state, uint64_t id, const absl::Status& error) {
  const std::string what = absl::StrCat(T::kKind, " ", id, " did not survive parking");
  state.objects().Add<T>(id, BlameCommand(WithContext(error, what), "resume", id));
}

template <typename T>
std::shared_ptr<T> AddOnLostDevice(SessionState& state, uint64_t id,
                                   const std::shared_ptr<Device>& device) {
  auto object = std::make_shared<T>();
  object->id = decltype(object->id){id};
  object->device = device;
  state.objects().Add<T>(id, object);
  return object;
}

template <typename T, typename Releaser>
void RemoveId(SessionState& state, uint64_t id, Releaser release) {
  if (const auto object = state.objects().Remove<T>(id).value_or(nullptr)) release(object);
}

bool HasBytesInFile(const parked::Buffer& saved) {
  return !saved.has_symbol() && !saved.shared().imported();
}

}  // namespace

absl::StatusOr<CatalogDevice> DeviceRestorer::FindHardware() const {
  const v1::Device& before = saved_.info();
  const auto catalog = session_.environment().catalog.Get();
  const auto& devices = catalog->devices();
  auto found = std::ranges::find_if(devices, [&](const CatalogDevice& device) {
    return device.info.backend() == before.backend() && device.info.uuid() == before.uuid();
  });
  // Some drivers' UUIDs change with their version.
  if (found == devices.end()) {
    found = std::ranges::find_if(devices, [&](const CatalogDevice& device) {
      return device.info.name() == before.name() &&
             (device.info.model() == before.model() || before.type() == v1::DEVICE_TYPE_SOFTWARE);
    });
  }
  if (found == devices.end()) {
    return MakeError(v1::ERROR_REASON_NO_DEVICE,
                     absl::StrCat("its device ", before.name(), " (", before.model(),
                                  ") is not available; `accelctl backends` says why"));
  }
  if (session_.tenant().MayUse(found->info)) return *found;
  return MakeError(v1::ERROR_REASON_PERMISSION_DENIED,
                   absl::StrCat("its tenant may no longer use ", found->info.name()));
}

absl::Status DeviceRestorer::Open() {
  if (!saved_.has_lost()) {
    ASSIGN_OR_RETURN(const CatalogDevice hardware, FindHardware());
    ASSIGN_OR_RETURN(device_,
                     ReopenDevice(session_, hardware, {saved_.id(), saved_.first_queue()}, call_));
  }
  {
    const Session::Lock state(session_);
    RETURN_IF_ERROR(state->ended());
    if (saved_.has_lost()) {
      AddLostDevice(*state);
    } else {
      RETURN_IF_ERROR(device_->lost());
    }
    device_->worker().KeepOutput({saved_.output().text(), saved_.output().dropped_bytes()});
    AddQueues(*state);
  }
  return saved_.has_lost() ? absl::OkStatus() : AllocateBuffers();
}

void DeviceRestorer::AddLostDevice(SessionState& state) {
  device_ = Device::MakeLost(DeviceId{saved_.id()}, saved_.info(), session_.environment().ledger,
                             TimelineId{saved_.first_queue()}, FromProto(saved_.lost()));
  state.objects().Add<Device>(saved_.id(), device_);
  for (const parked::Buffer& saved : saved_.buffers()) {
    const auto buffer = AddOnLostDevice<Buffer>(state, saved.info().id(), device_);
    buffer->size = saved.info().size();
    buffer->memory_type = saved.info().memory_type();
    buffer->usage = UINT32_MAX;
    device_->memory().AddId();
  }
  for (const parked::Program& saved : saved_.programs())
    AddOnLostDevice<Program>(state, saved.id(), device_);
  for (const parked::Graph& saved : saved_.graphs())
    AddOnLostDevice<Graph>(state, saved.id(), device_);
}

void DeviceRestorer::AddQueues(SessionState& state) const {
  for (const parked::Queue& saved : saved_.queues()) {
    const TimelineId id{saved.id()};
    if (state.objects().Peek<Queue>(saved.id()) == nullptr) {
      state.objects().Add<Queue>(saved.id(), saved_.has_lost()
                                                 ? std::make_shared<Queue>(id, device_)
                                                 : device_->AddQueue(id));
    }
    Queue& queue = *state.objects().Peek<Queue>(saved.id());
    queue.timeline.Restore(saved.timeline());
    queue.forwarded = queue.timeline.ended();
    queue.examined = saved.examined();
    for (const auto& timing : saved.timings())
      queue.timings.Add(timing.value(), timing.start_nanos(), timing.end_nanos());
  }
}

absl::Status DeviceRestorer::AllocateBuffers() {
  {
    const Session::Lock state(session_);
    RETURN_IF_ERROR(state->ended());
    for (const parked::Buffer& saved : saved_.buffers()) {
      if (!HasBytesInFile(saved)) continue;
      const v1::BufferInfo& info = saved.info();
      v1::AllocateBufferRequest request;
      if (info.has_image()) {
        *request.mutable_image() = info.image();
      } else {
        request.set_size(info.size());
        *request.mutable_usage() = info.usage();
      }
      request.set_memory_type(info.memory_type());
      request.set_uninitialized(true);
      // A kernel may have stored the address of one whose client never asked for it. But a client
      // may be unable to map one that is put at a given address.
      const bool keeps_address =
          saved.address_read() || info.memory_type() == v1::MEMORY_TYPE_DEVICE_LOCAL;
      ASSIGN_OR_RETURN(auto buffer, state->memory().Allocate(BufferId{info.id()}, device_, request,
                                                             saved.mappable(),
                                                             keeps_address ? info.address() : 0));
      state->objects().Add<Buffer>(info.id(), own_buffers_.emplace_back(std::move(buffer)));
    }
  }
  RETURN_IF_ERROR(ConfirmAllocations(session_, own_buffers_, call_));
  const Session::Lock state(session_);
  for (const auto& buffer : own_buffers_) RETURN_IF_ERROR(buffer->error);
  return device_->lost();
}

absl::Status DeviceRestorer::Fill(RecordReader& file, const SharedList& shared) {
  if (!saved_.has_lost()) {
    RETURN_IF_ERROR(RestoreBytes(session_, *device_, own_buffers_, file, call_));
    for (const parked::Program& saved : saved_.programs())
      RETURN_IF_ERROR(LoadProgram(saved, file));
    for (const parked::Buffer& saved : saved_.buffers()) {
      if (saved.has_symbol()) RETURN_IF_ERROR(BindSymbol(saved));
      if (saved.has_shared()) RETURN_IF_ERROR(BindShared(saved, shared));
    }
  }
  if (saved_.has_failures()) {
    ASSIGN_OR_RETURN(const std::string failures, file.ReadString());
    RETURN_IF_ERROR(RestoreFailures(session_, *device_, failures, call_));
  }
  const Session::Lock state(session_);
  RETURN_IF_ERROR(state->ended());
  if (saved_.has_failures()) device_->NoteFailedBytes();
  AddGraphsAndMappings(*state);
  return saved_.has_lost() ? absl::OkStatus() : device_->lost();
}

absl::Status DeviceRestorer::LoadProgram(const parked::Program& saved, RecordReader& file) const {
  parked::ProgramHeader header;
  RETURN_IF_ERROR(file.ReadMessage(header));
  absl::Status outcome = header.has_error() ? FromProto(header.error()) : absl::OkStatus();
  if (outcome.ok()) {
    const auto copy = [&](int fd) { return file.ReadFile(fd, header.size()); };
    ASSIGN_OR_RETURN(const Fd contents, SealedFile("acceld-program", copy));
    worker::ControlRequest request;
    request.set_id(saved.id());
    request.mutable_restore_program()->set_program(saved.id());
    request.mutable_restore_program()->set_compile_timeout_nanos(
        absl::ToInt64Nanoseconds(session_.limits().max_compile_time));
    const auto take = [&](SessionState& state, worker::ControlReply& reply) {
      if (KernelsDigest(reply.program()) == saved.kernels_sha256())
        return AddProgram(state, device_, reply).status();
      device_->worker().Send(wire::Unload{ProgramId{saved.id()}});
      return Unsupported("it has other kernels now that it has been compiled again");
    };
    outcome = RetryWithCapacity(session_, *device_, call_, [&] {
      return CallWorker(session_, *device_, request, call_, take, contents.get());
    });
    if (outcome.ok() || MayPass(outcome)) return outcome;
  }
  AddUnrestored<Program>(*Session::Lock(session_), saved.id(), outcome);
  return absl::OkStatus();
}

absl::Status DeviceRestorer::BindSymbol(const parked::Buffer& saved) const {
  const uint64_t id = saved.info().id();
  const auto program = session_.Share<Program>(saved.symbol().program());
  absl::Status outcome = program.status();
  if (outcome.ok()) {
    outcome = OpenSymbolAs(session_, *program, saved.symbol().name(), id, call_).status();
    if (!outcome.ok() && MayPass(outcome)) return outcome;
  }
  Session::Lock state(session_);
  if (!outcome.ok()) {
    AddUnrestored<Buffer>(*state, id, outcome);
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const auto buffer, state->Find<Buffer>(id));
  return ConfirmAllocation(state, buffer, call_);
}

absl::Status DeviceRestorer::BindShared(const parked::Buffer& saved,
                                        const SharedList& shared) const {
  if (saved.shared().index() >= shared.size())
    return absl::DataLossError("its file names a shared buffer that it lacks");
  const auto& bytes = shared[saved.shared().index()];
  if (saved.shared().imported())
    return ImportSharedAs(session_, device_, bytes, saved.info().id(), call_).status();
  const Session::Lock state(session_);
  ASSIGN_OR_RETURN(const auto buffer, state->Find<Buffer>(saved.info().id()));
  buffer->shared = bytes;
  return absl::OkStatus();
}

void DeviceRestorer::AddGraphsAndMappings(SessionState& state) const {
  for (const parked::Mapping& saved : saved_.mappings()) {
    const auto buffer = state.Find<Buffer>(saved.range().buffer());
    if (!buffer.ok()) {
      AddUnrestored<Mapping>(state, saved.id(), buffer.status());
      continue;
    }
    MemoryManager::Pin(**buffer);
    state.objects().Add<Mapping>(
        saved.id(),
        std::make_shared<Mapping>(*buffer, saved.range().offset(), saved.range().size()));
  }
  if (saved_.has_lost()) return;
  for (const parked::Graph& saved : saved_.graphs()) {
    v1::CreateGraphRequest request;
    request.set_device(saved_.id());
    // One that cannot be parsed stays empty, and is refused below.
    for (const std::string& node : saved.nodes()) (void)request.add_nodes()->ParseFromString(node);
    auto graph = MakeGraph(state, GraphId{saved.id()}, request);
    if (graph.ok()) {
      state.objects().Add<Graph>(saved.id(), std::move(graph));
    } else {
      AddUnrestored<Graph>(state, saved.id(), graph.status());
    }
  }
}

void DeviceRestorer::CheckAddresses(SessionState& state) const {
  for (const parked::Buffer& saved : saved_.buffers()) {
    if (!saved.address_read()) continue;
    Buffer* buffer = state.objects().Peek<Buffer>(saved.info().id());
    if (buffer != nullptr && buffer->address == saved.info().address()) {
      ExposeAddress(*buffer);
      continue;
    }
    state.devices().Lose(*device_, Loss::kFailedStart,
                         DeviceLost("device ", device_->info().name(),
                                    " did not survive parking: the client had read the address of "
                                    "buffer ",
                                    saved.info().id(), ", and the driver cannot give it again"));
  }
}

void DeviceRestorer::RemoveUnnamed(SessionState& state) const {
  for (const parked::Graph& saved : saved_.graphs()) {
    if (saved.removed())
      RemoveId<Graph>(state, saved.id(), [&](const auto& graph) { DestroyGraph(state, graph); });
  }
  for (const parked::Buffer& saved : saved_.buffers()) {
    if (saved.removed())
      RemoveId<Buffer>(state, saved.info().id(), [&](const auto& it) { state.memory().Free(it); });
  }
  for (const parked::Program& saved : saved_.programs()) {
    if (saved.removed())
      RemoveId<Program>(state, saved.id(), [&](const auto& it) { state.memory().Release(it); });
  }
  for (const parked::Queue& saved : saved_.queues()) {
    if (saved.removed())
      RemoveId<Queue>(state, saved.id(),
                      [&](const auto& it) { state.scheduler().RetireQueue(it); });
  }
}

}  // namespace acceld::core
