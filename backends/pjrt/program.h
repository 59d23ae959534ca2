// A StableHLO module, as a program with one kernel. Thread-safe.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "backends/pjrt/memory.h"
#include "backends/pjrt/plugin.h"

namespace acceld::backend::pjrt {

// It is a host::HostProgram. `code` is MLIR's text or bytecode.
absl::StatusOr<std::unique_ptr<Program>> LoadModule(const Plugin& plugin, PJRT_Device* device,
                                                    Memory& memory, std::string_view name,
                                                    std::string code);

}  // namespace acceld::backend::pjrt
