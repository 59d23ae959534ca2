// Pieces of a v1::Device that several backends share. Thread-safe.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/image.pb.h"
#include "base/text.h"

namespace acceld::backend {

// An estimate of what a graphics driver takes of a GPU for each process.
inline constexpr uint64_t kGraphicsWorkerBytes = 64 * kMiB;

void AddHeap(v1::Device& device, std::string_view id, uint64_t size,
             std::initializer_list<v1::MemoryType> types);

// The host's memory, as far as this process's cgroup may use it.
void AddHostHeap(v1::Device& device, std::initializer_list<v1::MemoryType> types);

// By the device's type and UUID: memory of its own, of `local_bytes`, and the host's; or only that.
// Also sets `unified_memory`.
void AddHeaps(v1::Device& device, uint64_t local_bytes);

// Every integer format, and F32.
void AddCommonNumberFormats(v1::Device& device, bool also_f64 = true);

struct ImageFormatUses {
  bool storage = false;
  bool sampled = false;
  // It is ignored for integers.
  bool filterable = false;
};
// Lists each format that `uses_of` gives a usage, and FEATURE_IMAGES if there is one.
void AddImageFormats(v1::Device& device,
                     absl::FunctionRef<ImageFormatUses(v1::ImageFormat)> uses_of);

// By its PCI id.
std::string VendorName(uint32_t id);
std::string PciAddress(uint32_t domain, uint32_t bus, uint32_t device, uint32_t function);
// For a device that has none. It is the same for the same `traits` on the same host.
std::string MadeUpUuid(std::string_view traits);

}  // namespace acceld::backend
