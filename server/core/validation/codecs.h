// Checks the description of a video encoder or decoder. Thread-safe.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/video.pb.h"

namespace acceld::core {

// The result has every default filled in.
absl::StatusOr<v1::CodecDescription> CheckCodec(v1::CodecDescription codec,
                                                const v1::Device& device);
// What it is charged. `codec` is from CheckCodec.
uint64_t FootprintOf(const v1::CodecDescription& codec);

}  // namespace acceld::core
