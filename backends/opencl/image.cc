#include "backends/opencl/image.h"

#include <algorithm>
#include <array>
#include <cstddef>

#include "acceld/v1/image.pb.h"
#include "backends/describe.h"
#include "backends/handle.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::opencl {
namespace {

cl_channel_type ChannelTypeOf(const TexelFormat& texel) {
  switch (texel.number) {
    case v1::NUMBER_FORMAT_U8:
      return texel.normalized ? CL_UNORM_INT8 : CL_UNSIGNED_INT8;
    case v1::NUMBER_FORMAT_I8:
      return texel.normalized ? CL_SNORM_INT8 : CL_SIGNED_INT8;
    case v1::NUMBER_FORMAT_U16:
      return texel.normalized ? CL_UNORM_INT16 : CL_UNSIGNED_INT16;
    case v1::NUMBER_FORMAT_I16:
      return texel.normalized ? CL_SNORM_INT16 : CL_SIGNED_INT16;
    case v1::NUMBER_FORMAT_U32:
      return CL_UNSIGNED_INT32;
    case v1::NUMBER_FORMAT_I32:
      return CL_SIGNED_INT32;
    case v1::NUMBER_FORMAT_F16:
      return CL_HALF_FLOAT;
    default:
      return CL_FLOAT;
  }
}

cl_image_format NativeFormat(v1::ImageFormat format) {
  const TexelFormat texel = TexelOf(format);
  cl_channel_order order = texel.channels == 1 ? CL_R : texel.channels == 2 ? CL_RG : CL_RGBA;
  if (format == v1::IMAGE_FORMAT_RGBA8_SRGB) order = CL_sRGBA;
  if (format == v1::IMAGE_FORMAT_BGRA8) order = CL_BGRA;
  return {order, ChannelTypeOf(texel)};
}

bool HasFormat(const Context& context, cl_mem_flags access, v1::ImageFormat format) {
  if (context.handle == nullptr) return format != v1::IMAGE_FORMAT_RGBA8_SRGB;
  std::array<cl_image_format, 512> listed{};
  context.api.clGetSupportedImageFormats(context.handle.get(), access, CL_MEM_OBJECT_IMAGE2D,
                                         listed.size(), listed.data(), nullptr);
  const cl_image_format wanted = NativeFormat(format);
  return std::ranges::any_of(listed, [&](const cl_image_format& each) {
    return each.image_channel_order == wanted.image_channel_order &&
           each.image_channel_data_type == wanted.image_channel_data_type;
  });
}

}  // namespace

void DescribeImages(const Context& context, v1::Device& device) {
  if (context.Info<cl_bool>(CL_DEVICE_IMAGE_SUPPORT) == 0) return;
  AddImageFormats(device, [&](v1::ImageFormat format) -> ImageFormatUses {
    return {HasFormat(context, CL_MEM_WRITE_ONLY, format) && format != v1::IMAGE_FORMAT_RGBA8_SRGB,
            HasFormat(context, CL_MEM_READ_ONLY, format), /*filterable=*/true};
  });
  device.add_features(v1::FEATURE_BORDER_ADDRESS);
  device.add_features(v1::FEATURE_TEXEL_COORDINATES);
  const auto limit = [&](cl_device_info name) {
    return std::min<size_t>(context.Info<size_t>(name), 1 << 20);
  };
  v1::DeviceLimits& limits = *device.mutable_limits();
  limits.set_max_image_2d(
      std::min(limit(CL_DEVICE_IMAGE2D_MAX_WIDTH), limit(CL_DEVICE_IMAGE2D_MAX_HEIGHT)));
  limits.set_max_image_3d(
      std::min({limit(CL_DEVICE_IMAGE3D_MAX_WIDTH), limit(CL_DEVICE_IMAGE3D_MAX_HEIGHT),
                limit(CL_DEVICE_IMAGE3D_MAX_DEPTH)}));
  limits.set_max_image_cube(limits.max_image_2d());
  limits.set_max_image_layers(limit(CL_DEVICE_IMAGE_MAX_ARRAY_SIZE));
}

absl::StatusOr<std::unique_ptr<Image>> ClImage::Create(const Context& context,
                                                       const ImageShape& shape) {
  auto image = std::make_unique<ClImage>(shape);
  const cl_image_format format = NativeFormat(shape.format);
  const cl_mem_flags access =
      shape.HasUsage(v1::IMAGE_USAGE_STORAGE) ? CL_MEM_READ_WRITE : CL_MEM_READ_ONLY;
  for (uint32_t level = 0; level < shape.levels; ++level) {
    const auto [width, height, depth] = shape.Level(level).size;
    cl_image_desc description{.image_width = width, .image_height = height};
    if (shape.kind == v1::IMAGE_KIND_2D) {
      description.image_type = CL_MEM_OBJECT_IMAGE2D;
    } else if (shape.kind == v1::IMAGE_KIND_3D) {
      description.image_type = CL_MEM_OBJECT_IMAGE3D;
      description.image_depth = depth;
    } else {
      description.image_type = CL_MEM_OBJECT_IMAGE2D_ARRAY;
      description.image_array_size = depth;
    }
    cl_int result = CL_SUCCESS;
    image->levels_.push_back(Own(context.api.clCreateImage(context.handle.get(), access, &format,
                                                           &description, nullptr, &result),
                                 context.api.clReleaseMemObject));
    if (result == CL_MEM_OBJECT_ALLOCATION_FAILURE || result == CL_OUT_OF_RESOURCES ||
        result == CL_OUT_OF_HOST_MEMORY) {
      return DriverOutOfMemory(shape.bytes(), 0);
    }
    if (result != CL_SUCCESS) {
      return Unsupported("the driver refuses level ", level, " of the ", FormatImage(shape),
                         ", with OpenCL error ", result);
    }
  }
  return image;
}

absl::StatusOr<cl_sampler> Samplers::For(const SamplerState& state) {
  // By the numbers of v1::Sampler::Address.
  constexpr auto kModes = std::to_array<cl_addressing_mode>(
      {CL_ADDRESS_CLAMP_TO_EDGE, CL_ADDRESS_CLAMP_TO_EDGE, CL_ADDRESS_REPEAT,
       CL_ADDRESS_MIRRORED_REPEAT, CL_ADDRESS_CLAMP});
  Owned<cl_sampler>& sampler = made_[state];
  cl_int result = CL_SUCCESS;
  if (sampler == nullptr) {
    sampler = Own(context_.api.clCreateSampler(
                      context_.handle.get(), state.texel_coordinates == 0, kModes[state.address],
                      state.linear != 0 ? CL_FILTER_LINEAR : CL_FILTER_NEAREST, &result),
                  context_.api.clReleaseSampler);
  }
  RETURN_IF_ERROR(Check(result, "clCreateSampler"));
  return sampler.get();
}

}  // namespace acceld::backend::opencl
