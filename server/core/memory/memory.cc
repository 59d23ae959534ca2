#include "server/core/memory/memory.h"

#include "base/api/names.h"
#include "base/bytes.h"
#include "base/status_macros.h"

namespace acceld::core {
namespace {

// How much padding or idle memory a worker may claim on a heap, beyond as much as it was granted.
constexpr uint64_t kPoolAllowanceBytes = kGiB;
// Beyond any budget, and far from overflow.
constexpr uint64_t kAbsurdSize = uint64_t{1} << 62;
constexpr uint8_t kEveryUsage = UINT8_MAX - 1;

absl::StatusOr<uint8_t> UsageBits(const v1::AllocateBufferRequest& request) {
  if (request.usage().empty()) return kEveryUsage;
  uint8_t bits = 0;
  for (const int usage : request.usage()) {
    if (usage <= 0 || usage > v1::BufferUsage_MAX)
      return InvalidArgument("there is no usage ", usage);
    bits |= 1 << usage;
  }
  return bits;
}

uint64_t CostOf(const Buffer& buffer) {
  if (buffer.size >= kAbsurdSize) return buffer.size;
  return RoundUp(std::max<uint64_t>(buffer.size, 1),
                 buffer.device->info().limits().allocation_granularity());
}

void Refund(Buffer& buffer) {
  Reservation& charge = buffer.device->charges[buffer.heap].used;
  charge.Resize(charge.bytes() - std::exchange(buffer.charged, 0));
}

void NotePoolOverheads(Device& device, const wire::PoolOverheads& overheads) {
  for (int heap = 0; heap < device.info().heaps_size(); ++heap) {
    HeapCharges& charges = device.charges[heap];
    const uint64_t most = charges.used.bytes() + kPoolAllowanceBytes;
    wire::PoolOverhead sum{};
    for (const int type : device.info().heaps(heap).memory_types()) {
      if (static_cast<size_t>(type) >= overheads.size()) continue;
      sum.padding_bytes += std::min(overheads[type].padding_bytes, most);
      sum.idle_bytes += std::min(overheads[type].idle_bytes, most);
    }
    charges.padding.Resize(std::min(sum.padding_bytes, most));
    charges.idle.Resize(std::min(sum.idle_bytes, most));
  }
}

absl::Status CheckDeviceLimits(const Buffer& buffer) {
  const Device& device = *buffer.device;
  const v1::DeviceLimits& limits = device.info().limits();
  if (device.buffer_ids >= limits.max_allocations()) {
    return LimitExceeded("the session has ", device.buffer_ids, " buffers, which is the limit");
  }
  // A size beyond the whole heap is left to the ledger, whose refusal has the useful figures.
  if (buffer.size > limits.max_buffer_bytes() &&
      buffer.size <= device.info().heaps(buffer.heap).size_bytes()) {
    v1::ErrorDetail detail;
    detail.set_reason(v1::ERROR_REASON_OUT_OF_MEMORY);
    detail.mutable_memory()->set_required_bytes(buffer.size);
    detail.mutable_memory()->set_available_bytes(limits.max_buffer_bytes());
    detail.mutable_memory()->set_limit_bytes(limits.max_buffer_bytes());
    detail.mutable_memory()->set_budget("driver");
    return MakeError(
        detail, absl::StrCat("cannot allocate ", buffer.size, " bytes: the largest buffer has ",
                             limits.max_buffer_bytes()));
  }
  return absl::OkStatus();
}

// A buffer of memory that the worker has already.
std::shared_ptr<Buffer> Adopt(BufferId id, const std::shared_ptr<Device>& device, uint64_t size) {
  auto buffer = std::make_shared<Buffer>();
  buffer->device = device;
  buffer->id = id;
  buffer->size = std::min(size, kAbsurdSize);
  buffer->memory_type = v1::MEMORY_TYPE_DEVICE_LOCAL;
  buffer->usage = kEveryUsage;
  buffer->state = Buffer::State::kSent;
  buffer->known_to_worker = true;
  ++device->buffer_ids;
  device->buffers.emplace(id, buffer);
  return buffer;
}

void StopCounting(const Buffer& buffer) {
  Device& device = *buffer.device;
  if (buffer.borrowed) device.borrowed_bytes -= buffer.size;
  if (buffer.borrowed && buffer.charged > 0) device.buffer_bytes -= buffer.size;
  if (!buffer.IsOwn()) return;
  --device.buffer_count;
  device.buffer_bytes -= buffer.size;
}

}  // namespace

void AllowWorkerMemory(const Device& device, const Settings& settings) {
  // On any heap, since unified memory moves to the host.
  uint64_t charged = device.borrowed_bytes;
  for (const HeapCharges& charges : device.charges)
    charged += charges.used.bytes() + charges.driver.bytes();
  // A pool pads a buffer by up to a quarter.
  if (device.link.messages != nullptr)
    device.link.supervisor->AllowMemory(settings.max_worker_memory + charged + charged / 4);
}

v1::PoolUsage PoolUsageOf(const Device& device) {
  uint64_t occupied = 0;
  uint64_t idle = 0;
  for (const HeapCharges& charges : device.charges) {
    occupied += charges.used.bytes() + charges.padding.bytes();
    idle += charges.idle.bytes();
  }
  occupied -= device.info().worker_overhead_bytes();
  v1::PoolUsage usage;
  usage.set_used_bytes(device.buffer_bytes);
  usage.set_padding_bytes(occupied - device.buffer_bytes);
  usage.set_reserved_bytes(occupied + idle);
  return usage;
}

absl::StatusOr<std::shared_ptr<Buffer>> Memory::Allocate(BufferId id,
                                                         const std::shared_ptr<Device>& device,
                                                         const v1::AllocateBufferRequest& request,
                                                         bool for_local_client) {
  RETURN_IF_ERROR(device->lost);
  auto buffer = std::make_shared<Buffer>();
  buffer->device = device;
  buffer->id = id;
  buffer->size = request.size();
  buffer->zero = !request.uninitialized();
  ASSIGN_OR_RETURN(buffer->usage, UsageBits(request));
  buffer->memory_type = request.memory_type() == v1::MEMORY_TYPE_UNSPECIFIED
                            ? v1::MEMORY_TYPE_DEVICE_LOCAL
                            : request.memory_type();
  const int heap = device->catalog.HeapOf(buffer->memory_type);
  if (heap < 0) return Unsupported("there is no ", NameOf(buffer->memory_type), " memory");
  buffer->heap = heap;
  // Mappable memory is the host's, which a discrete device's unified memory is not.
  buffer->share =
      for_local_client && buffer->memory_type != v1::MEMORY_TYPE_DEVICE_LOCAL &&
      (buffer->memory_type != v1::MEMORY_TYPE_UNIFIED || device->info().unified_memory());
  RETURN_IF_ERROR(CheckDeviceLimits(*buffer));

  Deferred allocation{buffer, last_free_ticket_};
  bool must_wait = deferred_.contains(device->id);
  if (!must_wait) {
    ASSIGN_OR_RETURN(must_wait, TryAdmit(allocation));
  }
  if (must_wait) {
    ++buffer->holds;
    ++deferred_count_;
    deferred_[device->id].push_back(std::move(allocation));
  }
  ++device->buffer_ids;
  return buffer;
}

std::shared_ptr<Buffer> Memory::BindSymbol(BufferId id, const std::shared_ptr<Program>& program,
                                           std::string_view name, uint64_t size) {
  auto buffer = Adopt(id, program->device, size);
  buffer->program = program;
  buffer->address_taken = true;
  ++program->holds;
  program->device->Send(wire::BindSymbol{id, program->id}, name);
  return buffer;
}

std::shared_ptr<Buffer> Memory::BindShared(BufferId id, const std::shared_ptr<Device>& device,
                                           uint64_t size) const {
  auto buffer = Adopt(id, device, size);
  buffer->borrowed = true;
  device->borrowed_bytes += size;
  AllowWorkerMemory(*device, environment_.settings);
  device->Send(wire::BindShared{id});
  return buffer;
}

absl::StatusOr<bool> Memory::TryAdmit(Deferred& allocation) {
  Buffer& buffer = *allocation.buffer;
  Device& device = *buffer.device;
  const uint64_t cost = CostOf(buffer);
  const auto shortage = device.charges[buffer.heap].used.TryGrow(cost);
  if (!shortage) {
    buffer.charged = cost;
    buffer.state = Buffer::State::kSent;
    buffer.known_to_worker = true;
    device.buffers.emplace(buffer.id, allocation.buffer);
    ++device.buffer_count;
    device.buffer_bytes += buffer.size;
    AllowWorkerMemory(device, environment_.settings);
    device.Send(wire::Allocate{buffer.id, cost, static_cast<uint32_t>(buffer.memory_type),
                               buffer.zero, buffer.share});
    return false;
  }
  if (!std::exchange(allocation.announced, true)) environment_.ledger.Announce(*shortage);

  const uint64_t missing = cost - shortage->available;
  const uint64_t refunds = ComingRefunds(shortage->account, allocation.last_free_ticket, missing);
  if (refunds + shortage->pooled >= missing) {
    if (refunds > 0) return true;
    const absl::Time now = environment_.timers.Now();
    allocation.trim_deadline = std::min(allocation.trim_deadline, now + kTrimPatience);
    if (now < allocation.trim_deadline) {
      trim_and_retry_();
      return true;
    }
  }
  Shortage refusal = *shortage;
  if (allocation.trim_deadline != absl::InfiniteFuture()) refusal.pooled = 0;
  return refusal.ToError(
      absl::StrCat("allocate ", FormatSize(buffer.size), " on ", device.info().name()));
}

uint64_t Memory::ComingRefunds(const Account* account, uint64_t last_ticket,
                               uint64_t enough) const {
  uint64_t bytes = 0;
  for (const auto& [ticket, buffer] : pending_frees_) {
    if (ticket > last_ticket || bytes >= enough) break;
    if (buffer->device->charges[buffer->heap].used.ChargesTo(account->name()))
      bytes += buffer->charged;
  }
  return bytes;
}

void Memory::RetryDeferred() {
  for (auto line = deferred_.begin(); line != deferred_.end();) {
    std::deque<Deferred>& waiting = line->second;
    for (; !waiting.empty(); waiting.pop_front(), --deferred_count_) {
      const std::shared_ptr<Buffer>& buffer = waiting.front().buffer;
      const absl::Status& lost = buffer->device->lost;
      const auto must_wait = lost.ok() ? TryAdmit(waiting.front()) : false;
      if (must_wait.value_or(false)) break;
      if (!must_wait.ok()) FailAllocation(*buffer, must_wait.status());
      Release(buffer);
    }
    line = waiting.empty() ? deferred_.erase(line) : std::next(line);
  }
}

void Memory::FailAllocation(Buffer& buffer, const absl::Status& error) {
  buffer.state = Buffer::State::kFailed;
  buffer.error =
      buffer.device->Locate(BlameCommand(error, "allocate", static_cast<uint64_t>(buffer.id)));
  if (!buffer.from_batch) return;
  environment_.observer.CommandFailed(buffer.error);
  events_.Rejected(static_cast<uint64_t>(buffer.id), buffer.error);
}

void Memory::Free(const std::shared_ptr<Buffer>& buffer) {
  buffer->freed = true;
  --buffer->device->buffer_ids;
  if (buffer->address_taken) {
    for (const auto& [id, queue] : buffer->device->queues) buffer->NoteUse(*queue);
  }
  BeginFree(buffer);
  Release(buffer);
}

void Memory::Pin(Buffer& buffer) {
  ++buffer.pins;
  ++buffer.holds;
}

void Memory::Unpin(const std::shared_ptr<Buffer>& buffer) {
  --buffer->pins;
  BeginFree(buffer);
  Release(buffer);
}

void Memory::BeginFree(const std::shared_ptr<Buffer>& buffer) {
  // A pin can keep a buffer for ever, so nothing may count on that refund.
  if (!buffer->freed || buffer->pins > 0 || !buffer->device->lost.ok()) return;
  buffer->free_ticket = ++last_free_ticket_;
  pending_frees_.emplace_hint(pending_frees_.end(), buffer->free_ticket, buffer);
}

template <typename T>
bool Memory::DropHold(const std::shared_ptr<T>& resource) {
  if (--resource->holds > 0) return false;
  const auto use = std::ranges::find_if_not(resource->uses, &Point::ended);
  if (use == resource->uses.end()) return true;
  ++resource->holds;
  scheduler_.WhenEnded(*use, [this, resource] { Release(resource); });
  return false;
}

void Memory::Release(const std::shared_ptr<Buffer>& buffer) {
  Device& device = *buffer->device;
  if (!DropHold(buffer) || !device.lost.ok()) return;
  if (buffer->known_to_worker) {
    device.Send(wire::Free{buffer->id});
    device.freeing.push_back(buffer);
  } else {
    FinishFree(*buffer);
  }
}

void Memory::Release(const std::shared_ptr<Program>& program) {
  Device& device = *program->device;
  if (!DropHold(program) || !device.lost.ok()) return;
  device.Send(wire::Unload{program->id});
  // The worker unloads it before it allocates anything more.
  Reservation& charge = device.charges[0].driver;
  charge.Resize(charge.bytes() - program->charged);
}

void Memory::Release(const std::shared_ptr<Graph>& graph) {
  if (!DropHold(graph)) return;
  graph->device->Send(wire::DestroyGraph{graph->id});
  graph->device->graph_bytes -= graph->held_bytes;
  for (const auto& [id, program] : graph->programs) Release(program);
}

void Memory::FinishFree(Buffer& buffer) {
  Device& device = *buffer.device;
  if (buffer.program != nullptr) Release(buffer.program);
  if (buffer.state != Buffer::State::kFailed) StopCounting(buffer);
  buffer.shared = nullptr;
  Refund(buffer);
  device.buffers.erase(buffer.id);
  pending_frees_.erase(buffer.free_ticket);
}

absl::Status Memory::OnAllocated(Device& device, const wire::Allocated& report) {
  const auto entry = device.buffers.find(report.buffer);
  if (entry == device.buffers.end() || entry->second->state == Buffer::State::kFailed) {
    return Internal("it describes buffer ", report.buffer, ", which it does not have");
  }
  Buffer& buffer = *entry->second;
  buffer.state = Buffer::State::kConfirmed;
  buffer.address = report.address;
  buffer.shared_offset = report.shared_offset;
  return absl::OkStatus();
}

absl::Status Memory::OnAllocationFailed(Device& device, BufferId id, const absl::Status& error) {
  const auto entry = device.buffers.find(id);
  if (entry == device.buffers.end() || entry->second->state != Buffer::State::kSent ||
      entry->second->program != nullptr) {
    return Internal("it fails buffer ", id, ", which it was not allocating");
  }
  Buffer& buffer = *entry->second;
  Refund(buffer);
  StopCounting(buffer);
  FailAllocation(buffer, error);
  return absl::OkStatus();
}

absl::Status Memory::OnReport(Device& device, const wire::Memory& report) {
  if (report.frees > device.freeing.size()) {
    return Internal("it confirms ", report.frees, " frees of ", device.freeing.size());
  }
  // First, so that the heap never looks emptier than it is.
  NotePoolOverheads(device, report.overheads);
  for (uint64_t i = 0; i < report.frees; ++i, device.freeing.pop_front()) {
    FinishFree(*device.freeing.front());
  }
  return absl::OkStatus();
}

void Memory::OnDeviceLost(Device& device) {
  absl::erase_if(pending_frees_,
                 [&](const auto& entry) { return entry.second->device.get() == &device; });
  device.buffers.clear();
  device.freeing.clear();
  device.buffer_count = 0;
  device.buffer_bytes = 0;
}

}  // namespace acceld::core
