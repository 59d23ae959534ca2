// What a Device may offer for bytes that no kernel must change. A kernel that writes such a buffer
// loses the device. For the thread that compiles.
#pragma once

#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "backends/backend.h"

namespace acceld::backend {

class ReadOnlyMemory {
 public:
  virtual ~ReadOnlyMemory() = default;
  // A device-local buffer with those bytes. It takes whole pages of up to 2 MiB.
  virtual absl::StatusOr<std::unique_ptr<Buffer>> CopyReadOnly(std::span<const char> bytes) = 0;
};

// Of one that can reach the host's read-only pages, although it declines ImportHostMemory.
class ReadOnlyImporter {
 public:
  virtual ~ReadOnlyImporter() = default;
  // A device-local buffer that is those pages. Null declines.
  virtual std::unique_ptr<Buffer> ImportReadOnly(std::span<char> pages) = 0;
};

}  // namespace acceld::backend
