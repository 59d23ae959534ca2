#include "backends/opencl/amd_address.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <system_error>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "backends/describe.h"
#include "backends/host_needs.h"

namespace acceld::backend::opencl {
namespace {

// The answer to CL_DEVICE_TOPOLOGY_AMD, which Khronos's headers do not declare. It has no domain.
struct Topology {
  static constexpr cl_uint kPcie = 1;

  cl_uint type;
  std::array<uint8_t, 17> unused;
  uint8_t bus;
  uint8_t device;
  uint8_t function;
};

// Bus, device and function in one number, as the kernel has them.
std::optional<uint32_t> LocationOf(const Context& context) {
  if (!absl::StrContains(context.Info<std::string>(CL_DEVICE_EXTENSIONS),
                         "cl_amd_device_attribute_query")) {
    return std::nullopt;
  }
  const auto topology = context.Info<Topology>(CL_DEVICE_TOPOLOGY_AMD);
  if (topology.type != Topology::kPcie) return std::nullopt;
  return topology.bus << 8 | topology.device << 3 | topology.function;
}

// Of the kernel driver's GPUs at `location`, in the order in which AMD's runtime lists them.
std::vector<uint32_t> DomainsAt(uint32_t location) {
  std::vector<uint32_t> domains;
  for (int node = 0;; ++node) {
    const std::string folder = absl::StrCat("/sys/class/kfd/kfd/topology/nodes/", node);
    if (std::error_code ignored; !std::filesystem::exists(folder, ignored)) return domains;
    std::ifstream file(folder + "/properties");
    std::map<std::string, uint64_t> properties;
    for (std::string name; file >> name;) file >> properties[name];
    if (properties["simd_count"] > 0 && properties["location_id"] == location)
      domains.push_back(properties["domain"]);
  }
}

}  // namespace

std::string AmdPciAddress(std::span<const Context> all, size_t index) {
  const std::optional<uint32_t> location = LocationOf(all[index]);
  if (!location) return "";
  const std::vector<uint32_t> domains = DomainsAt(*location);
  uint32_t domain = domains.empty() ? 0 : domains[0];
  // Some clouds give each GPU a domain of its own, and the same place in it.
  if (domains.size() > 1) {
    const bool in_order =
        PathsIn("ROCR_VISIBLE_DEVICES").empty() && PathsIn("GPU_DEVICE_ORDINAL").empty();
    if (!in_order || std::ranges::count(all, location, LocationOf) != std::ssize(domains))
      return "";
    domain = domains[std::ranges::count(all.first(index), location, LocationOf)];
  }
  return PciAddress(domain, *location >> 8, *location >> 3 & 0x1F, *location & 7);
}

}  // namespace acceld::backend::opencl
