#include "server/core/model/device_memory.h"

#include <algorithm>

#include "base/api/errors.h"
#include "base/text.h"

namespace acceld::core {
namespace {

// How much padding or idle memory a worker may claim on a heap, beyond as much as it was granted.
constexpr uint64_t kPoolAllowanceBytes = kGiB;
constexpr uint64_t kMaxGraphBytesPerDevice = 128 * kMiB;

void Shrink(Reservation& charge, uint64_t bytes) { charge.Resize(charge.bytes() - bytes); }

// Imported memory counts only where the session pays for it.
bool CountsAsUsed(const Buffer& buffer) {
  return buffer.IsOwn() || (buffer.imported && buffer.charged > 0);
}

bool CanBeSwapped(const Buffer& buffer) {
  return buffer.IsOwn() && buffer.memory_type == v1::MEMORY_TYPE_DEVICE_LOCAL;
}

wire::PoolOverhead OverheadOn(const v1::Heap& heap, const wire::PoolOverheads& overheads,
                              uint64_t most) {
  wire::PoolOverhead sum{};
  for (const int type : heap.memory_types()) {
    if (static_cast<size_t>(type) >= overheads.size()) continue;
    sum.padding_bytes += std::min(overheads[type].padding_bytes, most);
    sum.idle_bytes += std::min(overheads[type].idle_bytes, most);
  }
  return {std::min(sum.padding_bytes, most), std::min(sum.idle_bytes, most)};
}

}  // namespace

std::optional<Shortage> DeviceMemory::TryCharge(int heap, uint64_t bytes, bool movable,
                                                bool keep_headroom) {
  HeapCharges& charges = heaps_[heap];
  if (heap != 0 || member_ == nullptr) return charges.resident.TryGrowWith(charges.used, bytes);
  const SharedHeap& shared = member_->heap();
  auto shortage = shared.is_overcommitted() ? member_->Check({bytes, movable}) : std::nullopt;
  if (!shortage) {
    shortage = charges.resident.TryGrowWith(
        charges.used, bytes, keep_headroom && shared.is_shared() ? shared.headroom() : 0);
  }
  // Nothing is swapped out for what a budget would then refuse. A new worker is not counted yet.
  if (shortage && (shared.is_shared() || charges.used.bytes() == 0)) {
    if (auto capped = charges.used.Check(bytes)) return capped;
  }
  return shortage;
}

void DeviceMemory::Refund(int heap, uint64_t bytes) {
  Shrink(heaps_[heap].used, bytes);
  Balance(heap);
}

void DeviceMemory::RefundAll() {
  for (HeapCharges& heap : heaps_) {
    for (Reservation* charge : {&heap.used, &heap.driver, &heap.resident, &heap.idle})
      charge->Resize(0);
    heap.pool = {};
  }
  channel_.Resize(0);
  residency_.Reset();
  swapped_bytes_ = incoming_bytes_ = 0;
}

void DeviceMemory::Balance(int heap) {
  HeapCharges& charges = heaps_[heap];
  uint64_t resident = charges.used.bytes() + charges.driver.bytes() + charges.pool.padding_bytes;
  uint64_t idle = charges.pool.idle_bytes;
  if (heap == 0) {
    // Whole pages and slabs move, with their idle parts. Those needed no charge when they were
    // taken, and need none to come back, or a session that had filled the heap never could.
    const uint64_t reported = residency_.reported().swapped_bytes;
    const uint64_t fixed =
        std::min(resident, info_.worker_overhead_bytes() + charges.driver.bytes());
    const uint64_t of_idle = std::min(reported, idle);
    const uint64_t of_buffers = std::min(reported - of_idle, resident - fixed);
    const uint64_t swapped = std::max<uint64_t>(of_buffers, reported > 0 ? 1 : 0);
    const uint64_t before = std::exchange(swapped_bytes_, swapped);
    if (swapped < before) incoming_bytes_ -= std::min(incoming_bytes_, before - swapped);
    resident = resident - of_buffers + incoming_bytes_;
    idle -= of_idle;
  }
  // In this order, the heap never looks emptier than it is.
  if (idle > charges.idle.bytes()) charges.idle.Resize(idle);
  charges.resident.Resize(resident);
  charges.idle.Resize(idle);
}

bool DeviceMemory::MaySwapFor(const Shortage& shortage) const {
  return member_ != nullptr && member_->heap().is_shared() &&
         shortage.account == member_->heap().account().get();
}

uint64_t DeviceMemory::movable_bytes() const {
  if (residency_.exhausted()) return 0;
  const uint64_t local = local_bytes_ > 0 ? local_bytes_ + heaps_[0].pool.padding_bytes : 0;
  const uint64_t staying = std::min(local, residency_.reported().pinned_bytes) + swapped_bytes_;
  return std::min(local - std::min(local, staying), resident_bytes());
}

void DeviceMemory::BeginSwapIn(Reservation& reserved, uint64_t bytes) {
  const uint64_t added = bytes - std::min(bytes, incoming_bytes_);
  reserved.MoveTo(heaps_[0].resident, added);
  incoming_bytes_ += added;
  residency_.BeginSwapIn();
}

void DeviceMemory::ReleaseIncoming() {
  incoming_bytes_ = 0;
  Balance(0);
}

uint64_t DeviceMemory::MaxHostBytes() const {
  // On any heap, since unified memory moves to the host.
  uint64_t charged = imported_bytes_;
  for (const HeapCharges& heap : heaps_) charged += heap.used.bytes() + heap.driver.bytes();
  // A pool pads a buffer by up to a quarter.
  return charged + charged / 4 + residency_.host_bytes();
}

std::optional<Shortage> DeviceMemory::ChargeDriver(uint64_t bytes) {
  Reservation& charge = heaps_[0].driver;
  auto shortage = heaps_[0].resident.TryGrowWith(charge, bytes);
  if (!shortage) return shortage;
  if (!shortage->FitsAfterTrimming()) {
    if (!MaySwapFor(*shortage)) return shortage;
    if (auto capped = charge.Check(bytes); capped && !capped->FitsAfterTrimming()) return capped;
    if (auto refusal = member_->Check({bytes, /*movable=*/false})) return refusal;
    overdrawn_ = true;
    shortage.reset();
  }
  charge.Resize(charge.bytes() + bytes);
  Balance(0);
  return shortage;
}

void DeviceMemory::RefundDriver(uint64_t bytes) {
  Shrink(heaps_[0].driver, bytes);
  Balance(0);
}

absl::Status DeviceMemory::RefundWorkspace(uint64_t bytes) {
  if (bytes > workspace_bytes_)
    return Internal("it releases ", bytes, " bytes of a workspace of ", workspace_bytes_);
  workspace_bytes_ -= bytes;
  RefundDriver(bytes);
  return absl::OkStatus();
}

void DeviceMemory::EndMeasurement(bool has_figure) {
  measuring_ = false;
  metered_ = has_figure;
}

absl::Status DeviceMemory::OnReport(const wire::Memory& report, std::span<const uint64_t> refunds) {
  const absl::Status truthful = residency_.OnReport(report.swap);
  for (int index = 0; index < info_.heaps_size(); ++index) {
    HeapCharges& heap = heaps_[index];
    heap.pool =
        OverheadOn(info_.heaps(index), report.overheads, heap.used.bytes() + kPoolAllowanceBytes);
    Refund(index, refunds[index]);
  }
  return truthful;
}

bool DeviceMemory::HasIdleMemory() const {
  return std::ranges::any_of(heaps_, [](const HeapCharges& heap) { return heap.idle.bytes() > 0; });
}

v1::PoolUsage DeviceMemory::PoolUsage() const {
  uint64_t occupied = 0;
  uint64_t idle = 0;
  for (const HeapCharges& heap : heaps_) {
    occupied += heap.used.bytes() + heap.pool.padding_bytes;
    idle += heap.pool.idle_bytes;
  }
  occupied -= info_.worker_overhead_bytes();
  v1::PoolUsage usage;
  usage.set_used_bytes(buffer_bytes_);
  usage.set_padding_bytes(occupied - buffer_bytes_);
  usage.set_reserved_bytes(occupied + idle);
  return usage;
}

void DeviceMemory::Add(const std::shared_ptr<Buffer>& buffer) {
  buffers_.emplace(buffer->id, buffer);
  if (buffer->imported) imported_bytes_ += buffer->size;
  if (CountsAsUsed(*buffer)) buffer_bytes_ += buffer->size;
  if (buffer->IsOwn()) ++buffer_count_;
  if (CanBeSwapped(*buffer)) local_bytes_ += buffer->charged;
}

void DeviceMemory::StopCounting(const Buffer& buffer) {
  if (buffer.imported) imported_bytes_ -= buffer.size;
  if (CountsAsUsed(buffer)) buffer_bytes_ -= buffer.size;
  if (buffer.IsOwn()) --buffer_count_;
  if (CanBeSwapped(buffer)) local_bytes_ -= buffer.charged;
}

Buffer* DeviceMemory::Find(BufferId id) const {
  const auto entry = buffers_.find(id);
  return entry != buffers_.end() ? entry->second.get() : nullptr;
}

void DeviceMemory::ForgetBuffers() {
  buffers_.clear();
  freeing_.clear();
  buffer_count_ = 0;
  buffer_bytes_ = 0;
}

std::shared_ptr<Buffer> DeviceMemory::ConfirmOldestFree() {
  std::shared_ptr<Buffer> buffer = std::move(freeing_.front());
  freeing_.pop_front();
  return buffer;
}

absl::Status DeviceMemory::AddGraph(uint64_t bytes) {
  if (graph_bytes_ + bytes > kMaxGraphBytesPerDevice) {
    return LimitExceeded("the session's graphs take ", FormatSize(graph_bytes_), ", and this one ",
                         FormatSize(bytes), "; the limit is ", FormatSize(kMaxGraphBytesPerDevice));
  }
  graph_bytes_ += bytes;
  return absl::OkStatus();
}

}  // namespace acceld::core
