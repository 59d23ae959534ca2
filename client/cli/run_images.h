// The images and samplers among the arguments of `accelctl run`. Thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "acceld/device.h"
#include "acceld/image.h"
#include "acceld/v1/image.pb.h"
#include "acceld/v1/program.pb.h"

namespace acceld::cli {

struct PictureArgument {
  // Either may be empty.
  std::string input_path;
  std::string output_path;
  // These are left open where the user has not given them.
  v1::ImageFormat format = v1::IMAGE_FORMAT_UNSPECIFIED;
  uint32_t width = 0;
  uint32_t height = 0;
  std::optional<Sampler> sampler = {};
};

// Such as "linear,repeat".
absl::StatusOr<Sampler> ParseSampler(std::string_view text);

// What the kernel is known to take as images, in the order of their arguments.
std::vector<v1::ImageSlot> ImageSlotsOf(const v1::Kernel& kernel);

// With its input's pixels, if it has any. What it leaves open comes from `slot`, or else from the
// `earlier` image, which may be null.
absl::StatusOr<Image> MakeImage(const Device& device, const PictureArgument& argument,
                                const v1::ImageSlot& slot, const Image* earlier);
absl::StatusOr<std::string> ReadAsPng(const Image& image);

}  // namespace acceld::cli
