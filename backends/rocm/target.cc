#include "backends/rocm/target.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "absl/strings/str_split.h"

namespace acceld::backend::rocm {
namespace {

// How the names of each family's processors begin.
constexpr auto kFamilies = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"gfx9-generic", "gfx900 gfx902 gfx904 gfx906 gfx909 gfx90c"},
    {"gfx9-4-generic", "gfx94 gfx950"},
    {"gfx10-1-generic", "gfx101"},
    {"gfx10-3-generic", "gfx103"},
    {"gfx11-generic", "gfx110 gfx115"},
    {"gfx12-generic", "gfx120"},
});

constexpr int kUnknownFamilyFit = 1;
constexpr int kFamilyFit = 4;
constexpr int kProcessorFit = 8;

int FitOfProcessor(std::string_view code, std::string_view device) {
  if (code == device) return kProcessorFit;
  if (!code.ends_with("-generic")) return 0;
  for (const auto& [family, members] : kFamilies) {
    if (family != code) continue;
    for (const std::string_view member : absl::StrSplit(members, ' ')) {
      if (device.starts_with(member)) return kFamilyFit;
    }
    return 0;
  }
  // A family that is newer than the table. The runtime judges it.
  return device.starts_with(code.substr(0, code.find('-'))) ? kUnknownFamilyFit : 0;
}

// "+", "-", or nothing.
std::string_view ModeOf(std::string_view target, std::string_view mode) {
  const size_t at = target.find(mode);
  return at != std::string_view::npos ? target.substr(at + mode.size(), 1) : "";
}

}  // namespace

std::string_view TargetIdOf(std::string_view target) {
  return target.substr(std::min(target.find("gfx"), target.size()));
}

std::string_view ProcessorOf(std::string_view target) {
  const std::string_view id = TargetIdOf(target);
  return id.substr(0, id.find(':'));
}

int FitOf(std::string_view code, std::string_view device) {
  int fit = FitOfProcessor(ProcessorOf(code), ProcessorOf(device));
  for (const std::string_view mode : {":sramecc", ":xnack"}) {
    const std::string_view wanted = ModeOf(code, mode);
    const std::string_view set = ModeOf(device, mode);
    if (fit == 0 || wanted.empty() || set.empty()) continue;
    fit = wanted == set ? fit + 1 : 0;
  }
  return fit;
}

}  // namespace acceld::backend::rocm
