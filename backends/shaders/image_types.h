// What the image types of SPIR-V ask of an argument. Thread-safe.
#pragma once

#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/image.pb.h"
#include "backends/shaders/module.h"

namespace acceld::backend::shaders {

// Of an OpTypeImage whose sampled type is `number`. An error goes on from "it is".
absl::StatusOr<v1::ImageSlot> SlotOf(Words operands, v1::NumberFormat number);

}  // namespace acceld::backend::shaders
