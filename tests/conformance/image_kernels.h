// The kernels of the images' conformance tests, in each language that has images.
#pragma once

#include <vector>

#include "acceld/v1/device.pb.h"
#include "acceld/v1/image.pb.h"
#include "acceld/v1/program.pb.h"

namespace acceld::conformance {

// Those of the device. A workgroup of their kernels has one thread.
std::vector<v1::KernelFormat> ImageLanguagesOf(const v1::Device& device);

// (image and sampler, points, colours) stores the colour at each point, as four floats. A point
// has x, y, z and the level of detail. For an array, z is the layer. The code is empty where the
// language has no such kind.
v1::ProgramSource SamplingKernel(v1::KernelFormat language, v1::ImageKind kind);

// (image) stores (x, y, z, 7) at each texel. `format` is rgba8, whose bytes get those values,
// rgba32f or rgba32ui.
v1::ProgramSource StoringKernel(v1::KernelFormat language, v1::ImageKind kind,
                                v1::ImageFormat format);

}  // namespace acceld::conformance
