#include "backends/opencl/signature.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <ranges>
#include <string>
#include <string_view>

#include "absl/strings/strip.h"
#include "acceld/v1/image.pb.h"
#include "backends/shaders/reflection.h"
#include "backends/shaders/signature.h"
#include "base/status_macros.h"

namespace acceld::backend::opencl {
namespace {

using shaders::KernelArgument;

bool IsRecord(std::string_view type) {
  return type.starts_with("struct ") || type.starts_with("union ");
}

v1::ImageKind KindOfImage(std::string_view type) {
  if (type == "image2d_t") return v1::IMAGE_KIND_2D;
  if (type == "image3d_t") return v1::IMAGE_KIND_3D;
  return type == "image2d_array_t" ? v1::IMAGE_KIND_ARRAY : v1::IMAGE_KIND_UNSPECIFIED;
}

// For a driver that refuses every size but the right one, as NVIDIA's does.
bool SizeByTrial(const Api& api, cl_kernel kernel, cl_uint index, KernelArgument& argument) {
  constexpr uint32_t kMostBytes = 32 << 10;
  const std::string zeros(2 * size_t{kMostBytes}, '\0');
  const auto takes = [&](uint32_t size) {
    return api.clSetKernelArg(kernel, index, size, zeros.data()) == CL_SUCCESS;
  };
  for (argument.size = 1; argument.size <= kMostBytes; ++argument.size) {
    if (!takes(argument.size)) continue;
    // PoCL also takes three quarters of the size, as for a vector of three.
    return std::ranges::none_of(std::views::iota(argument.size + 1, 2 * argument.size + 1), takes);
  }
  return false;
}

absl::StatusOr<KernelArgument> Classify(const Context& context, cl_kernel kernel, cl_uint index,
                                        Inspect inspect) {
  const auto info = context.api.clGetKernelArgInfo;
  const auto type = Ask<std::string>(info, kernel, index, CL_KERNEL_ARG_TYPE_NAME);
  const auto space = Ask<cl_uint>(info, kernel, index, CL_KERNEL_ARG_ADDRESS_QUALIFIER);
  KernelArgument argument{.name = Ask<std::string>(info, kernel, index, CL_KERNEL_ARG_NAME)};
  const auto access = Ask<cl_uint>(info, kernel, index, CL_KERNEL_ARG_ACCESS_QUALIFIER);
  if (type == "sampler_t") {
    argument.kind = KernelArgument::Kind::kSampler;
    return argument;
  }
  if (type == "queue_t" || access != CL_KERNEL_ARG_ACCESS_NONE) {
    const v1::ImageKind kind = KindOfImage(type);
    if (kind == v1::IMAGE_KIND_UNSPECIFIED)
      return shaders::CannotBind(argument.name, "of type " + type);
    argument.MakeImage(kind, access != CL_KERNEL_ARG_ACCESS_WRITE_ONLY,
                       access != CL_KERNEL_ARG_ACCESS_READ_ONLY);
    return argument;
  }
  if (space == CL_KERNEL_ARG_ADDRESS_LOCAL) {
    argument.kind = KernelArgument::Kind::kWorkgroupMemory;
  } else if (space != CL_KERNEL_ARG_ADDRESS_PRIVATE) {
    argument.kind = KernelArgument::Kind::kBuffer;
    const auto qualifiers = Ask<cl_bitfield>(info, kernel, index, CL_KERNEL_ARG_TYPE_QUALIFIER);
    argument.read_only =
        space == CL_KERNEL_ARG_ADDRESS_CONSTANT || (qualifiers & CL_KERNEL_ARG_TYPE_CONST) != 0;
    if (!shaders::ReadTypeName(type, argument) && !IsRecord(type))
      argument.format = inspect(absl::StripSuffix(type, "*")).value_or(TypeFacts()).format;
  } else if (!shaders::ReadTypeName(type, argument)) {
    const bool sized = SizeByTrial(context.api, kernel, index, argument);
    if (sized && IsRecord(type)) return argument;
    const auto facts = inspect(type);
    if (!facts.ok()) return sized ? absl::StatusOr<KernelArgument>(argument) : facts.status();
    argument.size = facts->size;
    argument.format = facts->format;
  }
  return argument;
}

}  // namespace

absl::Status DescribeSignature(const Context& context, cl_kernel handle, Inspect inspect,
                               v1::Kernel& kernel) {
  const auto count = Ask<cl_uint>(context.api.clGetKernelInfo, handle, CL_KERNEL_NUM_ARGS);
  for (cl_uint index = 0; index < count; ++index) {
    ASSIGN_OR_RETURN(const KernelArgument argument, Classify(context, handle, index, inspect));
    shaders::AddArgument(argument, shaders::Buffers::kAsBindings, kernel);
  }
  if (const Extent block = FixedBlock(context, handle); block[0] != 0)
    *kernel.mutable_block() = ToDim3(block);
  return absl::OkStatus();
}

Extent FixedBlock(const Context& context, cl_kernel handle) {
  return Narrow(Ask<std::array<size_t, 3>>(context.api.clGetKernelWorkGroupInfo, handle,
                                           context.device, CL_KERNEL_COMPILE_WORK_GROUP_SIZE));
}

}  // namespace acceld::backend::opencl
