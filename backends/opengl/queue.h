// A timeline of fences. All queues of a device feed its one context, and so run in one order.
#pragma once

#include <cstdint>
#include <memory>

#include "backends/backend.h"
#include "backends/opengl/context.h"
#include "backends/opengl/image.h"

namespace acceld::backend::opengl {

// The most that a shader's parameters may take.
inline constexpr uint32_t kParameterBytes = 64 << 10;

// `parameters` has that size. `placeholder` is bound in place of an empty range.
std::unique_ptr<Queue> CreateGlQueue(const Context& gl, const Buffer& parameters,
                                     const Buffer& placeholder, Samplers& samplers);

}  // namespace acceld::backend::opengl
