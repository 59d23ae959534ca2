#include "backends/describe.h"

#include <sys/utsname.h>

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/api/images.h"
#include "base/api/names.h"
#include "base/crypto.h"
#include "base/os/host.h"

namespace acceld::backend {

void AddHeap(v1::Device& device, std::string_view id, uint64_t size,
             std::initializer_list<v1::MemoryType> types) {
  v1::Heap& heap = *device.add_heaps();
  heap.set_id(id);
  heap.set_size_bytes(size);
  for (const v1::MemoryType type : types) heap.add_memory_types(type);
}

void AddHostHeap(v1::Device& device, std::initializer_list<v1::MemoryType> types) {
  AddHeap(device, kHostHeapId, UsableMemory(), types);
}

void AddHeaps(v1::Device& device, uint64_t local_bytes) {
  device.set_unified_memory(device.type() != v1::DEVICE_TYPE_DISCRETE_GPU);
  if (device.unified_memory()) {
    AddHostHeap(device, {v1::MEMORY_TYPE_DEVICE_LOCAL, v1::MEMORY_TYPE_HOST_VISIBLE,
                         v1::MEMORY_TYPE_HOST_CACHED});
  } else {
    AddHeap(device, device.uuid(), local_bytes, {v1::MEMORY_TYPE_DEVICE_LOCAL});
    AddHostHeap(device, {v1::MEMORY_TYPE_HOST_VISIBLE, v1::MEMORY_TYPE_HOST_CACHED});
  }
}

void AddCommonNumberFormats(v1::Device& device, bool also_f64) {
  for (const v1::NumberFormat format :
       {v1::NUMBER_FORMAT_I8, v1::NUMBER_FORMAT_U8, v1::NUMBER_FORMAT_I16, v1::NUMBER_FORMAT_U16,
        v1::NUMBER_FORMAT_I32, v1::NUMBER_FORMAT_U32, v1::NUMBER_FORMAT_I64, v1::NUMBER_FORMAT_U64,
        v1::NUMBER_FORMAT_F32}) {
    device.add_number_formats(format);
  }
  if (also_f64) device.add_number_formats(v1::NUMBER_FORMAT_F64);
}

void AddImageFormats(v1::Device& device,
                     absl::FunctionRef<ImageFormatUses(v1::ImageFormat)> uses_of) {
  for (int number = 1; number <= v1::ImageFormat_MAX; ++number) {
    const auto format = static_cast<v1::ImageFormat>(number);
    const ImageFormatUses uses = uses_of(format);
    if (!uses.storage && !uses.sampled) continue;
    v1::ImageFormatInfo& info = *device.add_image_formats();
    info.set_format(format);
    if (uses.storage) info.add_usage(v1::IMAGE_USAGE_STORAGE);
    if (uses.sampled) info.add_usage(v1::IMAGE_USAGE_SAMPLED);
    info.set_filterable(uses.sampled && uses.filterable &&
                        TexelOf(format).seen_as() == v1::ImageSlot::CHANNEL_FLOAT);
  }
  if (!device.image_formats().empty()) device.add_features(v1::FEATURE_IMAGES);
}

std::string VendorName(uint32_t id) {
  switch (id) {
    case 0x10DE:
      return "NVIDIA";
    case 0x1002:
      return "AMD";
    case 0x8086:
      return "Intel";
    case 0x10005:
      return "Mesa";
    default:
      return absl::StrFormat("0x%04x", id);
  }
}

std::string PciAddress(uint32_t domain, uint32_t bus, uint32_t device, uint32_t function) {
  return absl::StrFormat("%04x:%02x:%02x.%x", domain, bus, device, function);
}

std::string MadeUpUuid(std::string_view traits) {
  utsname system{};
  uname(&system);
  // The daemon passes on the name that the host had at its start.
  const char* pinned = std::getenv("ACCELD_HOST_NAME");  // NOLINT(concurrency-mt-unsafe)
  const char* host = pinned != nullptr ? pinned : static_cast<const char*>(system.nodename);
  return FormatUuid(Sha256(absl::StrCat(traits, " of ", host)).data());
}

}  // namespace acceld::backend
