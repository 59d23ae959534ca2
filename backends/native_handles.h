// What a Device may offer if other programs can share its memory through a file descriptor. The
// rules of backend.h hold.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/handles.pb.h"
#include "backends/backend.h"
#include "base/api/errors.h"
#include "base/api/images.h"
#include "base/os/file.h"

namespace acceld::backend {

struct NativeObject {
  // A positive multiple of 4, for a buffer.
  uint64_t size = 0;
  // Null for a buffer.
  const ImageShape* image = nullptr;
  bool color_attachment = false;
};

struct ExportedMemory {
  // The whole allocation, all of which the descriptor reaches. It is the buffer, if one was wanted.
  std::unique_ptr<Buffer> whole;
  // Or else this lies in the same memory, and may outlive `whole`.
  std::unique_ptr<Buffer> image;
  v1::NativeMemory description;
  Fd descriptor;
};

class NativeHandles {
 public:
  virtual ~NativeHandles() = default;
  // Device-local memory that shares no page with any other.
  virtual absl::StatusOr<ExportedMemory> AllocateExported(const NativeObject& object) = 0;
  // `memory` and `descriptor` are a client's, and may be anything.
  virtual absl::StatusOr<std::unique_ptr<Buffer>> ImportNative(const NativeObject& object,
                                                               const v1::NativeMemory& memory,
                                                               Fd descriptor) = 0;
};

// `needed` is the driver's figure for the object.
inline absl::Status CheckImport(const v1::NativeMemory& memory, std::string_view device_uuid,
                                uint64_t needed) {
  if (memory.device_uuid() != device_uuid) {
    return InvalidArgument("the memory is of the device with the UUID \"", memory.device_uuid(),
                           "\", but this one's is ", device_uuid);
  }
  if (memory.size() >= needed) return absl::OkStatus();
  return InvalidArgument("the memory has ", memory.size(), " bytes, but the object needs ", needed);
}

}  // namespace acceld::backend
