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

}  // namespace

void DeviceMemory::Refund(int heap, uint64_t bytes) { Shrink(heaps_[heap].used, bytes); }

void DeviceMemory::RefundAll() {
  for (HeapCharges& heap : heaps_) {
    for (Reservation* charge : {&heap.used, &heap.driver, &heap.padding, &heap.idle})
      charge->Resize(0);
  }
  channel_.Resize(0);
}

uint64_t DeviceMemory::MaxHostBytes() const {
  // On any heap, since unified memory moves to the host.
  uint64_t charged = imported_bytes_;
  for (const HeapCharges& heap : heaps_) charged += heap.used.bytes() + heap.driver.bytes();
  // A pool pads a buffer by up to a quarter.
  return charged + charged / 4;
}

std::optional<Shortage> DeviceMemory::ChargeDriver(uint64_t bytes) {
  Reservation& charge = heaps_[0].driver;
  const auto shortage = charge.TryGrow(bytes);
  if (shortage && shortage->FitsAfterTrimming()) charge.Resize(charge.bytes() + bytes);
  return shortage;
}

void DeviceMemory::RefundDriver(uint64_t bytes) { Shrink(heaps_[0].driver, bytes); }

void DeviceMemory::EndMeasurement(bool has_figure) {
  measuring_ = false;
  metered_ = has_figure;
}

void DeviceMemory::SetPoolOverheads(const wire::PoolOverheads& overheads) {
  for (int index = 0; index < info_.heaps_size(); ++index) {
    HeapCharges& heap = heaps_[index];
    const uint64_t most = heap.used.bytes() + kPoolAllowanceBytes;
    wire::PoolOverhead sum{};
    for (const int type : info_.heaps(index).memory_types()) {
      if (static_cast<size_t>(type) >= overheads.size()) continue;
      sum.padding_bytes += std::min(overheads[type].padding_bytes, most);
      sum.idle_bytes += std::min(overheads[type].idle_bytes, most);
    }
    heap.padding.Resize(std::min(sum.padding_bytes, most));
    heap.idle.Resize(std::min(sum.idle_bytes, most));
  }
}

bool DeviceMemory::HasIdleMemory() const {
  return std::ranges::any_of(heaps_, [](const HeapCharges& heap) { return heap.idle.bytes() > 0; });
}

v1::PoolUsage DeviceMemory::PoolUsage() const {
  uint64_t occupied = 0;
  uint64_t idle = 0;
  for (const HeapCharges& heap : heaps_) {
    occupied += heap.used.bytes() + heap.padding.bytes();
    idle += heap.idle.bytes();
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
}

void DeviceMemory::StopCounting(const Buffer& buffer) {
  if (buffer.imported) imported_bytes_ -= buffer.size;
  if (CountsAsUsed(buffer)) buffer_bytes_ -= buffer.size;
  if (buffer.IsOwn()) --buffer_count_;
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
