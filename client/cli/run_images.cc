#include "client/cli/run_images.h"

#include "absl/strings/str_split.h"
#include "acceld/v1/device.pb.h"
#include "base/api/errors.h"
#include "base/api/images.h"
#include "base/api/names.h"
#include "base/os/file.h"
#include "base/status_macros.h"
#include "client/cli/png_file.h"

namespace acceld::cli {
namespace {

// That of the kernel, or else one with four channels of `bits` that it can read.
v1::ImageFormat FormatFor(const v1::ImageSlot& slot, int bits) {
  if (slot.format() != v1::IMAGE_FORMAT_UNSPECIFIED) return slot.format();
  if (slot.channel() == v1::ImageSlot::CHANNEL_SIGNED) return v1::IMAGE_FORMAT_RGBA32I;
  return FormatOf({4, bits == 8 ? v1::NUMBER_FORMAT_U8 : v1::NUMBER_FORMAT_U16,
                   slot.channel() != v1::ImageSlot::CHANNEL_UNSIGNED});
}

}  // namespace

absl::StatusOr<Sampler> ParseSampler(std::string_view text) {
  Sampler sampler;
  for (const std::string_view word : absl::StrSplit(text, ',', absl::SkipEmpty())) {
    if (const auto filter = ParseName<v1::Sampler::Filter>(word)) {
      sampler.filter = *filter;
    } else if (const auto address = ParseName<v1::Sampler::Address>(word)) {
      sampler.address = *address;
    } else if (word == "texel_coordinates") {
      sampler.texel_coordinates = true;
    } else {
      return InvalidArgument("\"", word, "\" is none of nearest, linear, clamp, repeat, mirror, ",
                             "border and texel_coordinates");
    }
  }
  return sampler;
}

std::vector<v1::ImageSlot> ImageSlotsOf(const v1::Kernel& kernel) {
  std::vector<v1::ImageSlot> slots;
  for (const v1::Binding& binding : kernel.bindings()) {
    if (binding.has_image()) slots.push_back(binding.image());
  }
  for (const v1::Parameter& parameter : kernel.parameters()) {
    if (parameter.has_image()) slots.push_back(parameter.image());
  }
  return slots;
}

absl::StatusOr<Image> MakeImage(const Device& device, const PictureArgument& argument,
                                const v1::ImageSlot& slot, const Image* earlier) {
  Picture picture{argument.width, argument.height};
  if (!argument.input_path.empty()) {
    ASSIGN_OR_RETURN(const std::string file, ReadFile(argument.input_path));
    ASSIGN_OR_RETURN(picture, Picture::FromPng(file));
  } else if (picture.width == 0) {
    if (earlier == nullptr)
      return InvalidArgument(
          "no image before it gives it a size; write out:FILE:FORMAT:WIDTHxHEIGHT");
    picture.width = earlier->description().width();
    picture.height = earlier->description().height();
  }
  const v1::ImageFormat format = argument.format != v1::IMAGE_FORMAT_UNSPECIFIED
                                     ? argument.format
                                     : FormatFor(slot, picture.bits);
  ASSIGN_OR_RETURN(
      const Image image,
      device.CreateImage({.format = format, .width = picture.width, .height = picture.height}));
  if (picture.samples.empty()) return image;
  ASSIGN_OR_RETURN(const std::string texels, picture.ToTexels(format));
  RETURN_IF_ERROR(image.bytes().Write(texels));
  return image;
}

absl::StatusOr<std::string> ReadAsPng(const Image& image) {
  const v1::ImageDescription& shape = image.description();
  ASSIGN_OR_RETURN(const std::vector<char> texels, image.bytes().Read<char>());
  ASSIGN_OR_RETURN(const Picture picture,
                   Picture::FromTexels(shape.width(), shape.height(), shape.format(),
                                       {texels.data(), texels.size()}));
  return picture.ToPng();
}

}  // namespace acceld::cli
