#include "server/core/memory/memory_manager.h"

#include <algorithm>
#include <iterator>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "acceld/v1/video.pb.h"
#include "base/api/errors.h"
#include "base/api/images.h"
#include "base/api/names.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/core/model/device_memory.h"
#include "server/core/model/point.h"
#include "server/core/swapping/holdings.h"
#include "server/core/validation/codecs.h"
#include "server/core/validation/images.h"

namespace acceld::core {
namespace {

constexpr uint32_t kEveryUsage = UINT32_MAX - 1;
constexpr absl::Duration kTrimPollInterval = absl::Milliseconds(2);

absl::StatusOr<uint32_t> UsageBits(const v1::AllocateBufferRequest& request) {
  if (request.usage().empty()) return kEveryUsage;
  uint32_t bits = 0;
  for (const int usage : request.usage()) {
    if (usage <= 0 || usage > v1::BufferUsage_MAX)
      return InvalidArgument("there is no usage ", usage);
    bits |= 1U << usage;
  }
  return bits;
}

uint64_t CostOf(const Buffer& buffer) {
  if (buffer.size >= kAbsurdSize) return buffer.size;
  if (buffer.codec) return FootprintOf(*buffer.codec);
  const uint64_t size = buffer.image ? buffer.image->EstimateFootprint() : buffer.size;
  return RoundUp(std::max<uint64_t>(size, 1),
                 buffer.device->info().limits().allocation_granularity());
}

absl::Status MakeImage(const v1::AllocateBufferRequest& request, Buffer& buffer) {
  if (request.size() != 0 || !request.usage().empty() ||
      buffer.memory_type != v1::MEMORY_TYPE_DEVICE_LOCAL) {
    return InvalidArgument(
        "an image is device_local, and its size and usage are in its description");
  }
  ASSIGN_OR_RETURN(const ImageShape shape, CheckImage(request.image(), buffer.device->info()));
  buffer.image = std::make_unique<ImageShape>(shape);
  buffer.size = shape.bytes();
  buffer.usage =
      1U << v1::BUFFER_USAGE_TRANSFER_SOURCE | 1U << v1::BUFFER_USAGE_TRANSFER_DESTINATION;
  return absl::OkStatus();
}

absl::Status MakeCodec(const v1::AllocateBufferRequest& request, Buffer& buffer) {
  if (request.size() != 0 || !request.usage().empty() || request.has_image() ||
      buffer.memory_type != v1::MEMORY_TYPE_DEVICE_LOCAL) {
    return InvalidArgument("a codec has no size, usage, memory type or image");
  }
  ASSIGN_OR_RETURN(auto codec, CheckCodec(request.codec(), buffer.device->info()));
  buffer.codec = std::make_unique<v1::CodecDescription>(std::move(codec));
  buffer.usage = 0;
  return absl::OkStatus();
}

absl::Status CheckDeviceLimits(const Buffer& buffer) {
  const Device& device = *buffer.device;
  const v1::DeviceLimits& limits = device.info().limits();
  if (device.memory().id_count() >= limits.max_allocations()) {
    return LimitExceeded("the session has ", device.memory().id_count(),
                         " buffers, which is the limit");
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
  device->memory().AddId();
  return buffer;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Buffer>> MemoryManager::Allocate(
    BufferId id, const std::shared_ptr<Device>& device, const v1::AllocateBufferRequest& request,
    bool for_local_client, uint64_t address, std::optional<uint64_t> native_bytes) {
  RETURN_IF_ERROR(device->lost());
  auto buffer = std::make_shared<Buffer>();
  buffer->device = device;
  buffer->id = id;
  buffer->size = request.size();
  buffer->zero = !request.uninitialized();
  buffer->is_native = native_bytes.has_value();
  ASSIGN_OR_RETURN(buffer->usage, UsageBits(request));
  buffer->memory_type = request.memory_type() == v1::MEMORY_TYPE_UNSPECIFIED
                            ? v1::MEMORY_TYPE_DEVICE_LOCAL
                            : request.memory_type();
  if (request.has_image()) RETURN_IF_ERROR(MakeImage(request, *buffer));
  if (request.has_codec()) RETURN_IF_ERROR(MakeCodec(request, *buffer));
  const int heap = device->catalog().HeapOf(buffer->memory_type);
  if (heap < 0) return Unsupported("there is no ", NameOf(buffer->memory_type), " memory");
  buffer->heap = heap;
  // Mappable memory is the host's, which a discrete device's unified memory is not.
  buffer->share =
      for_local_client && buffer->memory_type != v1::MEMORY_TYPE_DEVICE_LOCAL &&
      (buffer->memory_type != v1::MEMORY_TYPE_UNIFIED || device->info().unified_memory());
  RETURN_IF_ERROR(CheckDeviceLimits(*buffer));

  Deferred allocation{buffer, last_free_sequence_, address,
                      std::min(native_bytes.value_or(0), kAbsurdSize)};
  bool must_wait = deferred_.contains(device->id());
  if (!must_wait) {
    ASSIGN_OR_RETURN(must_wait, TryAdmit(allocation));
  }
  if (must_wait) {
    ++buffer->ref_count;
    ++deferred_count_;
    deferred_[device->id()].push_back(std::move(allocation));
  }
  device->memory().AddId();
  return buffer;
}

std::shared_ptr<Buffer> MemoryManager::BindSymbol(BufferId id,
                                                  const std::shared_ptr<Program>& program,
                                                  std::string_view name, uint64_t size) {
  auto buffer = Adopt(id, program->device, size);
  buffer->program = program;
  buffer->symbol = std::make_unique<std::string>(name);
  buffer->address_taken = true;
  ++program->ref_count;
  program->device->memory().Add(buffer);
  program->device->worker().Send(wire::BindSymbol{id, program->id}, name);
  return buffer;
}

std::shared_ptr<Buffer> MemoryManager::BindShared(BufferId id,
                                                  const std::shared_ptr<Device>& device,
                                                  uint64_t size, uint64_t charged) {
  auto buffer = Adopt(id, device, size);
  buffer->imported = true;
  buffer->charged = charged;
  device->memory().Add(buffer);
  device->RaiseMemoryLimit();
  device->worker().Send(wire::BindShared{id});
  return buffer;
}

absl::StatusOr<bool> MemoryManager::TryAdmit(Deferred& allocation) {
  Buffer& buffer = *allocation.buffer;
  Device& device = *buffer.device;
  const uint64_t cost = std::max(CostOf(buffer), allocation.least_cost);
  if (allocation.request != nullptr && !allocation.request->decided) return true;
  const auto shortage = ChargeOrSwap(allocation, cost);
  if (allocation.request != nullptr) return true;
  if (!shortage) {
    device.memory().residency().NoteGrowth();
    buffer.charged = cost;
    buffer.state = Buffer::State::kSent;
    buffer.known_to_worker = true;
    device.memory().Add(allocation.buffer);
    device.RaiseMemoryLimit();
    const std::string codec = buffer.codec ? buffer.codec->SerializeAsString() : "";
    device.worker().Send(
        wire::Allocate{buffer.id, cost, static_cast<uint32_t>(buffer.memory_type), buffer.zero,
                       buffer.share, allocation.address, buffer.is_native, buffer.codec != nullptr},
        buffer.image ? BytesOf(*buffer.image) : std::string_view(codec));
    return false;
  }
  if (!std::exchange(allocation.announced, true)) ledger_.Announce(*shortage);

  allocation.swap_refused = false;
  if (AwaitsFrees(allocation, *shortage)) return true;
  if (shortage->FitsAfterTrimming()) {
    allocation.swap_refused = device.memory().MaySwapFor(*shortage);
    const absl::Time now = timers_.Now();
    allocation.trim_deadline = std::min(allocation.trim_deadline, now + kTrimTimeout);
    if (now < allocation.trim_deadline) {
      TrimAndRetry();
      return true;
    }
  }
  Shortage refusal = *shortage;
  if (allocation.trim_deadline != absl::InfiniteFuture()) refusal.pooled = 0;
  return refusal.ToError(
      absl::StrCat("allocate ", FormatSize(buffer.size), " on ", device.info().name()));
}

std::optional<Shortage> MemoryManager::ChargeOrSwap(Deferred& allocation, uint64_t cost) {
  const Buffer& buffer = *allocation.buffer;
  DeviceMemory& memory = buffer.device->memory();
  const Growth growth{
      buffer.heap == 0 ? cost : 0,
      buffer.memory_type == v1::MEMORY_TYPE_DEVICE_LOCAL && !buffer.is_native && !buffer.codec};
  const bool has_asked = allocation.request != nullptr || allocation.swap_refused;
  if (const auto request = std::exchange(allocation.request, nullptr); request && request->refusal)
    return request->refusal;
  if (memory.residency().is_usable()) {
    auto shortage = memory.TryCharge(buffer.heap, cost, growth.movable, !has_asked);
    if (!shortage || allocation.swap_refused || !memory.MaySwapFor(*shortage) ||
        AwaitsFrees(allocation, *shortage)) {
      return shortage;
    }
  } else if (auto capped = memory.CheckCaps(buffer.heap, cost)) {
    return capped;
  }
  auto request = swapping_.Request(buffer.device->info(), growth);
  if (request->refusal) return request->refusal;
  allocation.request = std::move(request);
  // Pools are trimmed for that too.
  allocation.trim_deadline = std::min(allocation.trim_deadline, timers_.Now() + kTrimTimeout);
  return std::nullopt;
}

bool MemoryManager::AwaitsFrees(const Deferred& allocation, const Shortage& shortage) const {
  if (shortage.available >= shortage.required) return false;
  const uint64_t missing = shortage.required - shortage.available;
  const uint64_t refunds = ComingRefunds(shortage.account, allocation.last_free_sequence, missing);
  return refunds > 0 && refunds + shortage.pooled >= missing;
}

void MemoryManager::TrimAndRetry() {
  if (std::exchange(retry_scheduled_, true)) return;
  trim_pools_();
  // No event tells this session of another's pool. Releasing the lock after the task retries.
  timers_.After(kTrimPollInterval, [this] { retry_scheduled_ = false; });
}

uint64_t MemoryManager::ComingRefunds(const Account* account, uint64_t last_sequence,
                                      uint64_t enough) const {
  uint64_t bytes = 0;
  for (const auto& [sequence, buffer] : pending_frees_.entries()) {
    if (sequence > last_sequence || bytes >= enough) break;
    if (buffer == nullptr) continue;
    if (buffer->device->memory().ChargesTo(buffer->heap, account->name())) bytes += buffer->charged;
  }
  return bytes;
}

void MemoryManager::Settle(const DeviceList& devices) {
  for (bool again = true; again; again = swapping_.Settle(devices)) {
    scheduler_.Settle();
    // The device can start while the rest is done.
    for (const auto& device : devices) device->worker().Flush();
    if (deferred_.empty()) continue;
    // An allocation is judged by what the heap knows of this session.
    swapping_.Settle(devices);
    RetryDeferred();
    scheduler_.Settle();
  }
}

void MemoryManager::RetryDeferred() {
  for (auto line = deferred_.begin(); line != deferred_.end();) {
    std::deque<Deferred>& waiting = line->second;
    for (; !waiting.empty(); waiting.pop_front(), --deferred_count_) {
      const std::shared_ptr<Buffer>& buffer = waiting.front().buffer;
      const absl::Status& lost = buffer->device->lost();
      const auto must_wait = lost.ok() ? TryAdmit(waiting.front()) : false;
      if (must_wait.value_or(false)) break;
      if (!must_wait.ok()) FailAllocation(*buffer, must_wait.status());
      Release(buffer);
    }
    line = waiting.empty() ? deferred_.erase(line) : std::next(line);
  }
}

void MemoryManager::FailAllocation(Buffer& buffer, const absl::Status& error) {
  buffer.state = Buffer::State::kFailed;
  buffer.error =
      buffer.device->Locate(BlameCommand(error, "allocate", static_cast<uint64_t>(buffer.id)));
  if (!buffer.from_batch) return;
  observer_.CommandFailed(buffer.error);
  events_.Rejected(static_cast<uint64_t>(buffer.id), buffer.error);
}

void MemoryManager::Free(const std::shared_ptr<Buffer>& buffer) {
  buffer->freed = true;
  buffer->device->memory().RemoveId();
  if (buffer->address_taken) {
    for (const auto& [id, queue] : buffer->device->queues()) buffer->NoteUse(*queue);
  }
  BeginFree(buffer);
  Release(buffer);
}

void MemoryManager::Pin(Buffer& buffer) {
  ++buffer.pins;
  ++buffer.ref_count;
}

void MemoryManager::Unpin(const std::shared_ptr<Buffer>& buffer) {
  --buffer->pins;
  BeginFree(buffer);
  Release(buffer);
}

void MemoryManager::BeginFree(const std::shared_ptr<Buffer>& buffer) {
  // A pin can keep a buffer for ever, so nothing may count on that refund.
  if (!buffer->freed || buffer->pins > 0 || !buffer->device->lost().ok()) return;
  buffer->free_sequence = ++last_free_sequence_;
  pending_frees_.Add(buffer);
}

template <typename T>
bool MemoryManager::DropReference(const std::shared_ptr<T>& resource) {
  if (--resource->ref_count > 0) return false;
  const auto use = std::ranges::find_if_not(resource->uses, &Point::ended);
  if (use == resource->uses.end()) return true;
  ++resource->ref_count;
  scheduler_.WhenEnded(*use, [this, resource] { Release(resource); });
  return false;
}

void MemoryManager::Release(const std::shared_ptr<Buffer>& buffer) {
  Device& device = *buffer->device;
  if (!DropReference(buffer) || !device.lost().ok()) return;
  if (buffer->known_to_worker) {
    device.worker().Send(wire::Free{buffer->id});
    device.memory().NoteFreeSent(buffer);
  } else {
    FinishFree(*buffer);
  }
}

void MemoryManager::Release(const std::shared_ptr<Program>& program) {
  Device& device = *program->device;
  if (!DropReference(program) || !device.lost().ok()) return;
  device.worker().Send(wire::Unload{program->id});
  // The worker unloads it before it allocates anything more.
  device.memory().RefundDriver(program->charged);
}

void MemoryManager::Release(const std::shared_ptr<Graph>& graph) {
  if (!DropReference(graph)) return;
  graph->device->worker().Send(wire::DestroyGraph{graph->id});
  graph->device->memory().RemoveGraph(graph->host_bytes);
  for (const auto& [id, program] : graph->programs) Release(program);
}

void MemoryManager::FinishFree(Buffer& buffer) {
  Device& device = *buffer.device;
  if (buffer.program != nullptr) Release(buffer.program);
  if (buffer.state != Buffer::State::kFailed) device.memory().StopCounting(buffer);
  buffer.shared = nullptr;
  device.memory().Remove(buffer.id);
  pending_frees_.Remove(buffer.free_sequence);
}

absl::Status MemoryManager::OnAllocated(Device& device, const wire::Allocated& report) {
  Buffer* const found = device.memory().Find(report.buffer);
  if (found == nullptr || found->state == Buffer::State::kFailed) {
    return Internal("it describes buffer ", report.buffer, ", which it does not have");
  }
  Buffer& buffer = *found;
  buffer.state = Buffer::State::kConfirmed;
  buffer.address = report.address;
  buffer.shared_offset = report.shared_offset;
  return absl::OkStatus();
}

absl::Status MemoryManager::OnAllocationFailed(Device& device, BufferId id,
                                               const absl::Status& error) {
  Buffer* const found = device.memory().Find(id);
  if (found == nullptr || found->state != Buffer::State::kSent || found->program != nullptr) {
    return Internal("it fails buffer ", id, ", which it was not allocating");
  }
  Buffer& buffer = *found;
  device.memory().StopCounting(buffer);
  device.memory().Refund(buffer.heap, std::exchange(buffer.charged, 0));
  FailAllocation(buffer, error);
  return absl::OkStatus();
}

absl::Status MemoryManager::OnReport(Device& device, const wire::Memory& report) {
  if (report.frees > device.memory().unconfirmed_frees()) {
    return Internal("it confirms ", report.frees, " frees of ",
                    device.memory().unconfirmed_frees());
  }
  // One refund for each heap, since each takes the ledger's lock and visits every account.
  absl::InlinedVector<uint64_t, 4> refunds(device.info().heaps_size());
  for (uint64_t i = 0; i < report.frees; ++i) {
    const std::shared_ptr<Buffer> buffer = device.memory().ConfirmOldestFree();
    FinishFree(*buffer);
    refunds[buffer->heap] += std::exchange(buffer->charged, 0);
  }
  return device.memory().OnReport(report, refunds);
}

void MemoryManager::OnDeviceLost(Device& device) {
  pending_frees_.RemoveAllOf(&device);
  device.memory().ForgetBuffers();
}

}  // namespace acceld::core
