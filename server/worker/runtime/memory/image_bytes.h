// Moves bytes to and from images as if those were buffers. Belongs to the worker's main thread.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "backends/backend.h"
#include "backends/images.h"
#include "base/api/images.h"

namespace acceld::worker {

// Bytes of a buffer or an image. With a box that has any texels, they count from that box's first.
struct Place {
  const ImageShape* image() const { return range.buffer->properties().image; }
  Place Part(uint64_t offset, uint64_t size) const {
    return {{range.buffer, range.offset + offset, size}, box};
  }

  backend::Range range;
  ImageBox box = {};
};

using TransferVisitor = absl::FunctionRef<absl::Status(const backend::ImageTransfer&)>;

// The transfers between whole texels and as many bytes of a buffer, from a multiple of a texel on.
absl::Status ForEachTransfer(const Place& texels, const backend::Range& bytes, bool to_image,
                             TransferVisitor visit);
// The same, with a buffer that is read again and again.
absl::Status RepeatInto(const Place& texels, const backend::Range& bytes, TransferVisitor visit);
// A copy of which one side may be whole texels of an image.
absl::Status EnqueueCopy(backend::Device& device, backend::Queue& queue, const backend::Copy& copy);

}  // namespace acceld::worker
