// Checks images, their regions and samplers against a device, and fills in their defaults.
// Thread-safe.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/image.pb.h"
#include "base/api/images.h"

namespace acceld::core {

// Null if the device lacks the format.
const v1::ImageFormatInfo* FindImageFormat(const v1::Device& device, v1::ImageFormat format);
// For errors: "image 7 (a 2d rgba8 image of 640x480)".
std::string NameImage(uint64_t id, const ImageShape& shape);

absl::StatusOr<ImageShape> CheckImage(const v1::ImageDescription& image, const v1::Device& device);
absl::Status CheckLevel(uint64_t id, const ImageShape& shape, uint32_t level);
absl::StatusOr<ImageBox> CheckRegion(const v1::ImageRegion& region, const ImageShape& shape);
absl::StatusOr<SamplerState> CheckSampler(const v1::Sampler& sampler, const v1::Device& device);

}  // namespace acceld::core
