// Checks a launch against its kernel's layout and its device's limits, and packs its arguments.
// Thread-safe.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "acceld/v1/command.pb.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "base/api/extent.h"
#include "server/core/validation/image_arguments.h"
#include "server/core/validation/layouts.h"
#include "server/protocol/wire.h"

namespace acceld::core {

struct PackedLaunch {
  Extent grid{};
  Extent block{};
  Extent cluster{};
  Extent global_offset{};
  wire::Range indirect_grid{};
  std::vector<wire::Range> bindings;
  std::vector<wire::Patch> patches;
  std::vector<wire::MapPatch> maps;
  std::vector<ImageUse> images;
  std::string parameters;
  std::vector<wire::Access> accesses;
  // Whether its arguments may hold the addresses of buffers that it does not name.
  bool may_hold_addresses = false;
};

inline bool CanFillBinding(const v1::Argument& argument) {
  return argument.has_buffer() || argument.has_image() || argument.has_sampler();
}

bool HasFeature(const v1::Device& device, v1::Feature feature);
absl::Status CheckFeature(const v1::Device& device, v1::Feature feature);

// A layout comes from a worker, so it must pass this before PackLaunch relies on it.
absl::Status CheckLayout(const v1::Kernel& kernel);
absl::Status CheckWorkgroup(const v1::Kernel& kernel, uint64_t threads, uint64_t shared_bytes);

// Overwrites `packed`, and reuses its memory.
absl::Status PackLaunch(const v1::Launch& launch, const v1::Kernel& kernel,
                        const v1::Device& device, RangeResolver resolve,
                        ImageResolver resolve_image, PackedLaunch& packed);

}  // namespace acceld::core
