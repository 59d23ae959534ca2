// What copies of buffers and of images share. The session's lock is held.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "base/api/images.h"
#include "server/core/model/buffer.h"
#include "server/core/model/operation.h"
#include "server/core/validation/operation_builder.h"
#include "server/protocol/wire.h"

namespace acceld::core {

// The bytes of `buffer` from the first of `place` to its last.
inline wire::Range SpanOf(const Buffer& buffer, const wire::Place& place) {
  if (place.box.texels() == 0) return place.range;
  const ImageShape& shape = *buffer.image;
  ImageBox last = place.box;
  for (size_t axis = 0; axis < last.origin.size(); ++axis) last.origin[axis] += last.size[axis] - 1;
  const uint64_t start = shape.OffsetOf(place.box);
  return {buffer.id, start, shape.OffsetOf(last) + shape.texel_bytes() - start};
}

inline void AddWrite(const Buffer& buffer, const wire::Place& place, Operation& operation) {
  const wire::Range span = SpanOf(buffer, place);
  // The bytes in any gaps stay, so they must not become good for a caller who has not been told.
  operation.AddAccess(span, span.size == place.range.size ? wire::Access::Mode::kOverwrite
                                                          : wire::Access::Mode::kModify);
}

// Adds all of a copy but its body. The builder has used both sides.
absl::Status AddCopy(const wire::Place& source, const wire::Place& target,
                     OperationBuilder& builder);

}  // namespace acceld::core
