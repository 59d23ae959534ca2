#include "backends/attached/description.h"

#include <algorithm>
#include <bit>
#include <cstddef>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "backends/describe.h"
#include "base/api/errors.h"
#include "base/api/extent.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "google/protobuf/json/json.h"

namespace acceld::backend::attached {
namespace {

constexpr uint64_t kGranularity = 256;
constexpr uint64_t kMostBytes = 1024 * kGiB;
// What each further Chromium takes, of those that the daemon starts for its sessions.
constexpr uint64_t kOwnBrowserBytes = 96 * kMiB;

// The least are those that WebGPU promises.
class LimitReader {
 public:
  template <typename Number>
  Number Take(std::string_view name, Number claimed, uint64_t least, uint64_t most) {
    if (claimed < least) {
      status_.Update(InvalidArgument("the agent's device has ", claimed, " as its ", name,
                                     ", and the least is ", least));
    }
    return static_cast<Number>(std::min<uint64_t>(claimed, most));
  }

  v1::Dim3 Take(std::string_view name, const v1::Dim3& claimed, const Extent& least,
                uint32_t most) {
    Extent lengths = ToExtent(claimed);
    for (size_t i = 0; i < lengths.size(); ++i) lengths[i] = Take(name, lengths[i], least[i], most);
    return ToDim3(lengths);
  }

  uint32_t TakeAlignment(std::string_view name, uint32_t claimed) {
    if (!std::has_single_bit(claimed) || claimed > kGranularity)
      status_.Update(InvalidArgument("the agent's ", name, " is no power of 2 up to 256"));
    return std::max(claimed, 4U);
  }

  const absl::Status& status() const { return status_; }

 private:
  absl::Status status_;
};

absl::Status TakeLimits(const v1::DeviceLimits& in, v1::DeviceLimits& out) {
  LimitReader reader;
  const auto bytes = [&](std::string_view name, uint64_t claimed, uint64_t least) {
    return reader.Take(name, claimed, least, kMostBytes) / kGranularity * kGranularity;
  };
  out.set_max_buffer_bytes(bytes("max_buffer_bytes", in.max_buffer_bytes(), 128 * kMiB));
  out.set_max_storage_binding_bytes(
      bytes("max_storage_binding_bytes", in.max_storage_binding_bytes(), 64 * kMiB));
  out.set_max_uniform_binding_bytes(
      bytes("max_uniform_binding_bytes", in.max_uniform_binding_bytes(), 16 * kKiB));
  out.set_max_allocations(1 << 16);
  out.set_allocation_granularity(kGranularity);
  *out.mutable_max_grid() =
      reader.Take("max_grid", in.max_grid(), {65535, 65535, 65535}, INT32_MAX);
  *out.mutable_max_block() = reader.Take("max_block", in.max_block(), {256, 256, 64}, 1024);
  out.set_max_block_threads(reader.Take("max_block_threads", in.max_block_threads(), 256, 1024));
  out.set_max_shared_bytes(reader.Take("max_shared_bytes", in.max_shared_bytes(), 16 * kKiB, kMiB));
  out.set_storage_offset_alignment(
      reader.TakeAlignment("storage_offset_alignment", in.storage_offset_alignment()));
  out.set_uniform_offset_alignment(
      reader.TakeAlignment("uniform_offset_alignment", in.uniform_offset_alignment()));
  return reader.status();
}

std::string NameIn(const std::string& text) {
  return text.empty() ? "unknown" : PrintableLine(text, 100);
}

}  // namespace

absl::StatusOr<v1::Device> ParseDescription(std::string_view json) {
  v1::Device claimed;
  const absl::Status parsed =
      google::protobuf::json::JsonStringToMessage(json, &claimed, {.ignore_unknown_fields = true});
  if (parsed.ok()) return claimed;
  return InvalidArgument("the agent's description is no Device in JSON: ",
                         PrintableLine(parsed.message(), 200));
}

absl::StatusOr<v1::Device> Describe(const v1::Device& claimed, const Identity& identity) {
  v1::Device device;
  device.set_model(NameIn(claimed.model()));
  device.set_vendor(NameIn(claimed.vendor()));
  device.set_driver_version(NameIn(claimed.driver_version()));
  device.set_architecture(NameIn(claimed.architecture()));
  const bool is_known =
      claimed.type() == v1::DEVICE_TYPE_DISCRETE_GPU || claimed.type() == v1::DEVICE_TYPE_SOFTWARE;
  device.set_type(is_known ? claimed.type() : v1::DEVICE_TYPE_INTEGRATED_GPU);
  device.set_owner(identity.owner);
  device.set_uuid(MadeUpUuid(absl::StrCat("agent ", identity.slot, " of tenant ", identity.owner)));
  device.set_compute_units(1);
  device.set_worker_overhead_bytes(kGraphicsWorkerBytes +
                                   (identity.owner.empty() ? kOwnBrowserBytes : 0));
  RETURN_IF_ERROR(TakeLimits(claimed.limits(), *device.mutable_limits()));
  if (identity.owner.empty() && device.type() == v1::DEVICE_TYPE_SOFTWARE) {
    AddHeaps(device, 0);
    return device;
  }
  const uint64_t memory = claimed.heaps().empty() ? 0 : claimed.heaps(0).size_bytes();
  AddHeap(device, device.uuid(), std::clamp(memory, 512 * kMiB, kMostBytes),
          {v1::MEMORY_TYPE_DEVICE_LOCAL});
  AddHostHeap(device, {v1::MEMORY_TYPE_HOST_VISIBLE, v1::MEMORY_TYPE_HOST_CACHED});
  return device;
}

}  // namespace acceld::backend::attached
