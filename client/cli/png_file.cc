#include "client/cli/png_file.h"

#include <png.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <csetjmp>
#include <cstddef>
#include <limits>
#include <type_traits>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "acceld/v1/device.pb.h"
#include "base/api/errors.h"
#include "base/api/images.h"
#include "base/api/names.h"
#include "base/bytes.h"
#include "base/status_macros.h"

namespace acceld::cli {
namespace {

constexpr size_t kSamples = 4;
// A file of a few bytes can claim any size.
constexpr uint64_t kMaxPixels = uint64_t{1} << 28;

void KeepMessage(png_structp png, png_const_charp message) {
  *static_cast<std::string*>(png_get_error_ptr(png)) = message;
  png_longjmp(png, 1);
}

void IgnoreWarning(png_structp /*png*/, png_const_charp /*message*/) {}

// libpng leaves `calls` by a jump at an error, so that may own nothing.
bool Succeeds(png_structp png, absl::FunctionRef<void()> calls) {
  // NOLINTNEXTLINE(cert-err52-cpp,modernize-avoid-setjmp-longjmp): it has no other way.
  if (setjmp(png_jmpbuf(png)) != 0) return false;
  calls();
  return true;
}

// Calls `use` with a 0 of the type of one channel.
template <typename User>
auto WithChannelType(v1::NumberFormat number, User use) {
  switch (number) {
    case v1::NUMBER_FORMAT_U8:
      return use(uint8_t{});
    case v1::NUMBER_FORMAT_I8:
      return use(int8_t{});
    case v1::NUMBER_FORMAT_U16:
      return use(uint16_t{});
    case v1::NUMBER_FORMAT_I16:
      return use(int16_t{});
    case v1::NUMBER_FORMAT_U32:
      return use(uint32_t{});
    case v1::NUMBER_FORMAT_I32:
      return use(int32_t{});
    case v1::NUMBER_FORMAT_F16:
      return use(_Float16{});
    default:
      return use(float{});
  }
}

// What stands for a sample of `most`, in a channel of that type.
template <typename Channel>
double FullScale(const TexelFormat& texel, double most) {
  if constexpr (std::is_integral_v<Channel>) {
    return texel.normalized ? std::numeric_limits<Channel>::max() : most;
  }
  return 1;
}

size_t SampleOf(size_t channel, v1::ImageFormat format) {
  return format == v1::IMAGE_FORMAT_BGRA8 && channel < 3 ? 2 - channel : channel;
}

}  // namespace

bool HasPngName(std::string_view path) { return absl::EndsWithIgnoreCase(path, ".png"); }

absl::StatusOr<Picture> Picture::FromPng(std::string_view file) {
  std::string error;
  png_structp png =
      png_create_read_struct(PNG_LIBPNG_VER_STRING, &error, KeepMessage, IgnoreWarning);
  png_infop info = png_create_info_struct(png);
  const absl::Cleanup destroy = [&] { png_destroy_read_struct(&png, &info, nullptr); };
  png_set_read_fn(png, &file, [](png_structp reader, png_bytep out, size_t size) {
    auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(reader));
    if (rest.size() < size) png_error(reader, "it ends too early");
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(out), size));
  });
  const auto damaged = [&] { return InvalidArgument("it cannot be read as a PNG file: ", error); };
  if (!Succeeds(png, [&] { png_read_info(png, info); })) return damaged();
  Picture picture{png_get_image_width(png, info), png_get_image_height(png, info),
                  std::max<int>(png_get_bit_depth(png, info), 8)};
  if (uint64_t{picture.width} * picture.height > kMaxPixels) {
    return LimitExceeded("it has ", picture.width, "x", picture.height, " pixels; the limit is ",
                         kMaxPixels, " in all");
  }
  const size_t row = picture.width * kSamples;
  picture.samples.resize(row * picture.height);
  std::vector<png_bytep> rows(picture.height);
  for (size_t y = 0; y < rows.size(); ++y)
    rows[y] = reinterpret_cast<png_bytep>(&picture.samples[y * row]);
  const auto read = [&] {
    png_set_expand_16(png);
    png_set_gray_to_rgb(png);
    png_set_add_alpha(png, UINT16_MAX, PNG_FILLER_AFTER);
    png_set_swap(png);
    png_read_image(png, rows.data());
  };
  if (!Succeeds(png, read)) return damaged();
  for (uint16_t& sample : picture.samples) sample >>= 16 - picture.bits;
  return picture;
}

absl::StatusOr<std::string> Picture::ToPng() const {
  std::string error;
  std::string file;
  png_structp png =
      png_create_write_struct(PNG_LIBPNG_VER_STRING, &error, KeepMessage, IgnoreWarning);
  png_infop info = png_create_info_struct(png);
  const absl::Cleanup destroy = [&] { png_destroy_write_struct(&png, &info); };
  png_set_write_fn(
      png, &file,
      [](png_structp writer, png_bytep bytes, size_t size) {
        static_cast<std::string*>(png_get_io_ptr(writer))->append(bytes, bytes + size);
      },
      [](png_structp) {});
  std::vector<png_byte> bytes;
  for (const uint16_t sample : samples) {
    if (bits == 16) bytes.push_back(sample >> 8);
    bytes.push_back(sample);
  }
  const auto write = [&] {
    png_set_IHDR(png, info, width, height, bits, PNG_COLOR_TYPE_RGBA, PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_write_info(png, info);
    for (size_t y = 0; y < height; ++y) png_write_row(png, &bytes[y * (bytes.size() / height)]);
    png_write_end(png, info);
  };
  if (!Succeeds(png, write)) return InvalidArgument("it cannot be a PNG file: ", error);
  return file;
}

absl::StatusOr<std::string> Picture::ToTexels(v1::ImageFormat format) const {
  const TexelFormat texel = TexelOf(format);
  const double most = (1 << bits) - 1;
  return WithChannelType(texel.number,
                         [&]<typename Channel>(Channel) -> absl::StatusOr<std::string> {
                           const double scale = FullScale<Channel>(texel, most) / most;
                           std::string texels;
                           for (size_t at = 0; at < samples.size(); at += kSamples) {
                             if (texel.channels == 1 &&
                                 (samples[at] != samples[at + 1] || samples[at] != samples[at + 2]))
                               return InvalidArgument("it has colours, but ", NameOf(format),
                                                      " has one channel; make it grey");
                             for (size_t channel = 0; channel < texel.channels; ++channel) {
                               double value = samples[at + SampleOf(channel, format)] * scale;
                               if constexpr (std::is_integral_v<Channel>) {
                                 value = std::round(value);
                                 if (value > std::numeric_limits<Channel>::max())
                                   return InvalidArgument("it has the value ", value, ", which ",
                                                          NameOf(format), " cannot hold");
                               }
                               texels += BytesOf(static_cast<Channel>(value));
                             }
                           }
                           return texels;
                         });
}

absl::StatusOr<Picture> Picture::FromTexels(uint32_t width, uint32_t height, v1::ImageFormat format,
                                            std::string_view texels) {
  const TexelFormat texel = TexelOf(format);
  Picture picture{width, height, SizeOf(texel.number) == 1 ? 8 : 16};
  const double most = (1 << picture.bits) - 1;
  const bool is_exact = texel.seen_as() != v1::ImageSlot::CHANNEL_FLOAT;
  RETURN_IF_ERROR(WithChannelType(texel.number, [&]<typename Channel>(Channel) {
    const double scale = most / FullScale<Channel>(texel, most);
    for (size_t at = 0; at < texels.size();) {
      std::array<double, kSamples> pixel = {0, 0, 0, most};
      for (size_t channel = 0; channel < texel.channels; ++channel, at += sizeof(Channel))
        pixel[SampleOf(channel, format)] =
            scale * static_cast<double>(ReadAt<Channel>(texels, at).value_or(0));
      if (texel.channels == 1) pixel[1] = pixel[2] = pixel[0];
      for (const double value : pixel) {
        if (is_exact && (value < 0 || value > most))
          return InvalidArgument("it has the value ", value, ", and a PNG file has 0 to ", most);
        picture.samples.push_back(std::isnan(value) ? 0
                                                    : std::lround(std::clamp(value, 0.0, most)));
      }
    }
    return absl::OkStatus();
  }));
  return picture;
}

}  // namespace acceld::cli
