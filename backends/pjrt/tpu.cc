#include "backends/pjrt/tpu.h"

#include <array>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "backends/host_needs.h"

namespace acceld::backend::pjrt {
namespace {

struct Generation {
  std::string_view pci_device;
  // Empty for any.
  std::string_view pci_subsystem;
  // As in an accelerator type, which ends in the number of cores.
  std::string_view name;
  size_t cores_per_chip;
  bool has_three_axes;
};

constexpr auto kGenerations = std::to_array<Generation>({
    {"0x0027", "0x004e", "v2", 2, false},
    {"0x0027", "0x004f", "v3", 2, false},
    {"0x005e", "", "v4", 2, true},
    {"0x0063", "", "v5litepod", 1, false},
    {"0x0062", "", "v5p", 2, true},
    {"0x006f", "", "v6e", 1, false},
    {"0x0076", "", "tpu7x", 2, true},
});

struct Chips {
  const Generation* generation = nullptr;
  // A chip may have several PCI functions.
  std::set<std::string> slots;
};

std::string WordIn(const std::filesystem::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

Chips FindChips() {
  constexpr std::string_view kGoogle = "0x1ae0";
  Chips chips;
  for (const std::filesystem::path folder : Glob("/sys/bus/pci/devices/*")) {
    if (WordIn(folder / "vendor") != kGoogle) continue;
    for (const Generation& known : kGenerations) {
      if (WordIn(folder / "device") == known.pci_device &&
          WordIn(folder / "subsystem_device").starts_with(known.pci_subsystem)) {
        chips.generation = &known;
        chips.slots.insert(folder.stem());
      }
    }
  }
  return chips;
}

// libtpu would ask the cloud's metadata server for these, which a worker cannot reach. They are
// what Kubernetes's TPU driver sets for a slice of one host.
std::vector<std::string> DescribeSlice(const Chips& chips) {
  const std::map<size_t, std::string> grids = {{1, "1x1"}, {2, "1x2"}, {4, "2x2"}, {8, "2x4"}};
  const auto grid = grids.find(chips.slots.size());
  if (grid == grids.end()) return {};
  const Generation& generation = *chips.generation;
  const std::string bounds = absl::StrReplaceAll(grid->second, {{"x", ","}}) + ",1";
  return {absl::StrCat("TPU_ACCELERATOR_TYPE=", generation.name, "-",
                       chips.slots.size() * generation.cores_per_chip),
          absl::StrCat("TPU_TOPOLOGY=", grid->second, generation.has_three_axes ? "x1" : ""),
          "TPU_CHIPS_PER_HOST_BOUNDS=" + bounds,
          "CHIPS_PER_HOST_BOUNDS=" + bounds,
          "TPU_HOST_BOUNDS=1,1,1",
          "HOST_BOUNDS=1,1,1",
          "TPU_TOPOLOGY_WRAP=false,false,false",
          "WRAP=false,false,false",
          "TPU_TOPOLOGY_ALT=false",
          "ALT=false",
          "TPU_WORKER_ID=0",
          "TPU_WORKER_HOSTNAMES=localhost"};
}

}  // namespace

bool HasTpu() { return !FindChips().slots.empty(); }

Variables TpuVariables() {
  Variables variables{
      .passed = {"TPU_", "LIBTPU_", "CHIPS_PER_HOST_BOUNDS=", "HOST_BOUNDS=", "WRAP=", "ALT=",
                 "VBAR_CONTROL_SERVICE_URL="},
      // Otherwise it locks /tmp/libtpu_lockfile, which only a clean exit removes, and which then
      // shuts out every other user. The kernel still gives each chip to one process.
      .forced = {"ALLOW_MULTIPLE_LIBTPU_LOAD=1"},
      // Its logs would go to /tmp/tpu_logs.
      .forced_in_sandbox = {"TPU_LOG_DIR=disabled"},
      .defaults = DescribeSlice(FindChips())};
  variables.defaults.emplace_back("TPU_SKIP_MDS_QUERY=true");
  return variables;
}

}  // namespace acceld::backend::pjrt
