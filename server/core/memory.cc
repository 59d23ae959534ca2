#include "server/core/memory.h"

#include "base/bytes.h"
#include "base/names.h"
#include "base/status_macros.h"

namespace acceld::core {
namespace {

// Other sessions' workers may be stuck, so an allocation waits only this long for their pools.
constexpr absl::Duration kTrimPatience = absl::Seconds(1);
// The most that a worker may claim to hold beyond what was admitted: for one buffer's padding,
// and in pools.
constexpr uint64_t kMaxPaddingBytes = 32 * kMiB;
constexpr uint64_t kPoolAllowanceBytes = kGiB;
// Beyond any budget, and far from overflow.
constexpr uint64_t kAbsurdSize = uint64_t{1} << 62;

absl::StatusOr<uint8_t> UsageBits(const v1::AllocateBufferRequest& request) {
  if (request.usage().empty()) return UINT8_MAX - 1;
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

void Recharge(Buffer& buffer, uint64_t bytes) {
  Reservation& charge = buffer.device->charges[buffer.heap];
  charge.Resize(charge.bytes() - buffer.charged + bytes);
  buffer.charged = bytes;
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

}  // namespace

absl::StatusOr<std::shared_ptr<Buffer>> Memory::Allocate(BufferId id,
                                                         const std::shared_ptr<Device>& device,
                                                         const v1::AllocateBufferRequest& request) {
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

absl::StatusOr<bool> Memory::TryAdmit(Deferred& allocation) {
  Buffer& buffer = *allocation.buffer;
  Device& device = *buffer.device;
  const uint64_t cost = CostOf(buffer);
  const auto shortage = device.charges[buffer.heap].TryGrow(cost);
  if (!shortage) {
    buffer.charged = cost;
    buffer.state = Buffer::State::kSent;
    buffer.known_to_worker = true;
    device.buffers.emplace(buffer.id, allocation.buffer);
    ++device.buffer_count;
    device.buffer_bytes += buffer.size;
    device.Send(
        wire::Allocate{buffer.id, cost, static_cast<uint32_t>(buffer.memory_type), buffer.zero});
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
    if (buffer->device->charges[buffer->heap].ChargesTo(account)) bytes += buffer->charged;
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

void Memory::Map(Buffer& buffer) {
  ++buffer.mappings;
  ++buffer.holds;
}

void Memory::Unmap(const std::shared_ptr<Buffer>& buffer) {
  --buffer->mappings;
  BeginFree(buffer);
  Release(buffer);
}

void Memory::BeginFree(const std::shared_ptr<Buffer>& buffer) {
  // A mapping can keep a buffer for ever, so nothing may count on that refund.
  if (!buffer->freed || buffer->mappings > 0 || !buffer->device->lost.ok()) return;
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
  if (DropHold(program)) program->device->Send(wire::Unload{program->id});
}

void Memory::FinishFree(Buffer& buffer) {
  Device& device = *buffer.device;
  if (buffer.state != Buffer::State::kFailed) {
    --device.buffer_count;
    device.buffer_bytes -= buffer.size;
  }
  Recharge(buffer, 0);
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
  // Backends pad small sizes to whole words, which is below anything worth charging.
  if (report.size >= buffer.charged + sizeof(uint32_t)) {
    Recharge(buffer, std::min(report.size, CostOf(buffer) + kMaxPaddingBytes));
  }
  return absl::OkStatus();
}

absl::Status Memory::OnAllocationFailed(Device& device, BufferId id, const absl::Status& error) {
  const auto entry = device.buffers.find(id);
  if (entry == device.buffers.end() || entry->second->state != Buffer::State::kSent) {
    return Internal("it fails buffer ", id, ", which it was not allocating");
  }
  Buffer& buffer = *entry->second;
  Recharge(buffer, 0);
  --device.buffer_count;
  device.buffer_bytes -= buffer.size;
  FailAllocation(buffer, error);
  return absl::OkStatus();
}

absl::Status Memory::OnReport(Device& device, const wire::Memory& report) {
  if (report.frees > device.freeing.size()) {
    return Internal("it confirms ", report.frees, " frees of ", device.freeing.size());
  }
  // First, so that the heap never looks emptier than it is.
  device.pooled.Resize(
      std::min(report.pooled_bytes, device.charges[0].bytes() + kPoolAllowanceBytes));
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
