#include "backends/host/device.h"

#include <sys/mman.h>

#include <cstdlib>

#include "backends/describe.h"
#include "backends/host/queue.h"
#include "base/api/errors.h"
#include "base/api/extent.h"
#include "base/bytes.h"
#include "base/text.h"

namespace acceld::backend::host {
namespace {

constexpr uint64_t kAlignment = 64;
// From here on, fresh pages are cheaper than zeroing, and cost nothing until they are touched.
constexpr uint64_t kMinMappedSize = 128 * kKiB;
// From here on, a walk down a matrix's columns would miss the TLB at each row.
constexpr uint64_t kMinHugePagesSize = 4 * kMiB;

class HostBuffer final : public Buffer {
 public:
  enum class Origin : uint8_t { kHeap, kMapping, kBorrowed };

  HostBuffer(void* memory, uint64_t size, Origin origin, bool reachable = true)
      : Buffer({.size = size,
                .host = static_cast<char*>(memory),
                .address = reachable ? reinterpret_cast<uintptr_t>(memory) : 0,
                .zeroed = origin == Origin::kMapping}),
        origin_(origin) {}

  ~HostBuffer() override {
    if (origin_ == Origin::kHeap) std::free(properties().host);
    if (origin_ == Origin::kMapping) munmap(properties().host, properties().size);
  }

 private:
  const Origin origin_;
};

absl::StatusOr<std::unique_ptr<Buffer>> AllocateOnHost(uint64_t size, bool reachable) {
  if (size < kMinMappedSize) {
    void* memory = std::aligned_alloc(kAlignment, RoundUp(size, kAlignment));
    if (memory == nullptr) return DriverOutOfMemory(size, 0);
    return std::make_unique<HostBuffer>(memory, size, HostBuffer::Origin::kHeap, reachable);
  }
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return DriverOutOfMemory(size, 0);
  if (size >= kMinHugePagesSize) madvise(memory, size, MADV_HUGEPAGE);
  return std::make_unique<HostBuffer>(memory, size, HostBuffer::Origin::kMapping, reachable);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Buffer>> AllocateUnreachable(uint64_t size) {
  return AllocateOnHost(size, /*reachable=*/false);
}

absl::StatusOr<std::unique_ptr<Buffer>> HostDevice::Allocate(uint64_t size, v1::MemoryType) {
  return AllocateOnHost(size, /*reachable=*/true);
}

std::unique_ptr<Buffer> HostDevice::ImportHostMemory(std::span<char> memory) {
  return std::make_unique<HostBuffer>(memory.data(), memory.size(), HostBuffer::Origin::kBorrowed);
}

absl::StatusOr<std::unique_ptr<Queue>> HostDevice::CreateQueue() {
  return std::make_unique<HostQueue>(latency_);
}

v1::Device DescribeHostDevice() {
  v1::Device device;
  device.set_unified_memory(true);
  device.set_coherent_memory(true);
  device.set_device_addresses(true);
  device.add_features(v1::FEATURE_TIMESTAMPS);
  AddCommonNumberFormats(device);
  v1::DeviceLimits& limits = *device.mutable_limits();
  limits.set_max_allocations(1 << 20);
  limits.set_allocation_granularity(kAlignment);
  // These are CUDA's, so that a launch which works here also works on a GPU.
  *limits.mutable_max_grid() = ToDim3({INT32_MAX, 65535, 65535});
  *limits.mutable_max_block() = ToDim3({1024, 1024, 64});
  limits.set_max_block_threads(1024);
  limits.set_max_shared_bytes(kMiB);
  limits.set_subgroup_size(1);
  return device;
}

}  // namespace acceld::backend::host
