#include "backends/pjrt/memory.h"

#include <iterator>
#include <numeric>
#include <utility>

#include "backends/host/device.h"
#include "base/status_macros.h"

namespace acceld::backend::pjrt {
namespace {

char* StartOf(const Range& range) {
  return Memory::Backing(range.buffer)->properties().host + range.offset;
}

// Whether the host may look at any time, so that it must never be out of date.
bool IsMappable(const Range& range) { return range.buffer->properties().host != nullptr; }

}  // namespace

class Memory::LocalBuffer final : public Buffer {
 public:
  LocalBuffer(Memory& memory, std::unique_ptr<Buffer> backing)
      : Buffer({.size = backing->properties().size, .zeroed = backing->properties().zeroed}),
        memory_(memory),
        backing_(std::move(backing)) {}
  ~LocalBuffer() override {
    memory_.Reach({this, 0, properties().size}, Access::kOverwrite).IgnoreError();
  }

  const Buffer* backing() const { return backing_.get(); }

 private:
  Memory& memory_;
  const std::unique_ptr<Buffer> backing_;
};

absl::StatusOr<std::unique_ptr<Buffer>> Memory::Allocate(uint64_t size, v1::MemoryType type) {
  ASSIGN_OR_RETURN(auto backing, host::AllocateUnreachable(size));
  if (type != v1::MEMORY_TYPE_DEVICE_LOCAL) return backing;
  return std::make_unique<LocalBuffer>(*this, std::move(backing));
}

const Buffer* Memory::Backing(const Buffer* buffer) {
  return buffer->properties().host != nullptr ? buffer
                                              : static_cast<const LocalBuffer*>(buffer)->backing();
}

absl::Status Memory::Download(const Resident& resident, char* target) const {
  // Otherwise it would come in the device's own order.
  std::vector<int64_t> minor_to_major(resident.type.shape.size());
  std::iota(minor_to_major.rbegin(), minor_to_major.rend(), 0);
  PJRT_Buffer_MemoryLayout row_major{
      .struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE,
      .tiled = {.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE,
                .minor_to_major = minor_to_major.data(),
                .minor_to_major_size = minor_to_major.size()},
      .type = PJRT_Buffer_MemoryLayout_Type_Tiled};
  ASSIGN_OR_RETURN(
      const auto started,
      ACCELD_PJRT(plugin_, Buffer_ToHostBuffer, .src = resident.array.get(),
                  .host_layout = &row_major, .dst = target, .dst_size = resident.type.bytes));
  return plugin_.Await(started.event);
}

absl::Status Memory::ReachLocked(char* start, uint64_t size, Access access) {
  auto entry = residents_.upper_bound(start);
  if (entry != residents_.begin()) --entry;
  while (size > 0 && entry != residents_.end() && entry->first < start + size) {
    auto& [first, resident] = *entry;
    const char* end = first + resident.type.bytes;
    const bool is_replaced = access == Access::kOverwrite && first >= start && end <= start + size;
    if (end > start && !is_replaced && std::exchange(resident.newer, false))
      RETURN_IF_ERROR(Download(resident, first));
    entry = end > start && access != Access::kRead ? residents_.erase(entry) : std::next(entry);
  }
  return absl::OkStatus();
}

absl::Status Memory::Reach(const Range& range, Access access) {
  if (IsMappable(range)) return absl::OkStatus();
  const absl::MutexLock lock(mutex_);
  return ReachLocked(StartOf(range), range.size, access);
}

absl::StatusOr<Array> Memory::Read(const Range& range, const ArrayType& type) {
  char* start = StartOf(range);
  const absl::MutexLock lock(mutex_);
  if (const auto found = residents_.find(start);
      found != residents_.end() && found->second.type == type) {
    return found->second.array;
  }
  RETURN_IF_ERROR(ReachLocked(start, type.bytes, Access::kChange));
  ASSIGN_OR_RETURN(
      const auto made,
      ACCELD_PJRT(
          plugin_, Client_BufferFromHostBuffer, .client = plugin_.client(), .data = start,
          .type = type.element, .dims = type.shape.data(), .num_dims = type.shape.size(),
          .host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes,
          .device = device_));
  const Array array = plugin_.Own(made.buffer, plugin_.api().PJRT_Buffer_Destroy);
  RETURN_IF_ERROR(plugin_.Await(made.done_with_host_buffer));
  if (type.bytes > 0 && !IsMappable(range)) residents_[start] = {type, array};
  return array;
}

absl::Status Memory::Write(const Range& range, const ArrayType& type, Array array) {
  if (type.bytes == 0) return absl::OkStatus();
  Resident resident{type, std::move(array), /*newer=*/true};
  if (IsMappable(range)) return Download(resident, StartOf(range));
  const absl::MutexLock lock(mutex_);
  RETURN_IF_ERROR(ReachLocked(StartOf(range), type.bytes, Access::kOverwrite));
  residents_[StartOf(range)] = std::move(resident);
  return absl::OkStatus();
}

}  // namespace acceld::backend::pjrt
