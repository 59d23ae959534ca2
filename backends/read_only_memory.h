// Of a Device that can keep kernels from writing some of its own memory. For the thread that
// compiles.
#pragma once

#include <span>

#include "backends/backend.h"

namespace acceld::backend {

class ReadOnlyMemory {
 public:
  virtual ~ReadOnlyMemory() = default;
  // A device-local buffer with those bytes. It takes whole pages of up to 2 MiB. A kernel that
  // writes it loses the device.
  virtual absl::StatusOr<std::unique_ptr<Buffer>> CopyReadOnly(std::span<const char> bytes) = 0;
};

}  // namespace acceld::backend
