// Checks a launch against its kernel's layout and its device's limits, and packs its arguments.
// Thread-safe.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "acceld/v1/command.pb.h"
#include "acceld/v1/program.pb.h"
#include "server/worker/wire.h"

namespace acceld::core {

struct PackedLaunch {
  Extent grid{};
  Extent block{};
  std::vector<wire::Range> bindings;
  std::vector<wire::Patch> patches;
  std::string parameters;
};

// Checks that a range lies within a buffer that has a usage.
using RangeResolver =
    absl::FunctionRef<absl::StatusOr<wire::Range>(const v1::BufferRange&, v1::BufferUsage)>;

// A layout comes from a worker, so it must pass this before PackLaunch relies on it.
absl::Status CheckLayout(const v1::Kernel& kernel);

// Overwrites `packed`, and reuses its memory.
absl::Status PackLaunch(const v1::Launch& launch, const v1::Kernel& kernel,
                        const v1::Device& device, RangeResolver resolve, PackedLaunch& packed);

}  // namespace acceld::core
