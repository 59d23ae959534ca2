// The arguments of an OpenCL kernel, as OpenCL and Level Zero both take them: one by one.
// Thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/image.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"

namespace acceld::backend::shaders {

struct KernelArgument {
  enum class Kind : uint8_t { kValue, kBuffer, kWorkgroupMemory, kImage, kSampler };

  void MakeImage(v1::ImageKind image_kind, bool is_read, bool is_written);

  std::string name;
  Kind kind = Kind::kValue;
  // Of a value.
  uint32_t size = 0;
  // Of a value, or of a buffer's elements.
  v1::NumberFormat format = v1::NUMBER_FORMAT_UNSPECIFIED;
  // Of a buffer or an image.
  bool read_only = false;
  v1::ImageSlot image = {};
};

// Sets the format, and a value's size, from the name of a type of OpenCL C, such as "float4" or
// "uint*". False for a typedef or a struct, of which the name tells nothing.
bool ReadTypeName(std::string_view type, KernelArgument& argument);

// OpenCL C's numbers, by name.
std::span<const std::pair<std::string_view, v1::NumberFormat>> NumberTypes();

// How a kernel is given a buffer. A Binding's `binding` is the argument's index.
enum class Buffers : uint8_t { kAsBindings, kAsAddresses };

// Appends to the kernel's bindings or parameters.
void AddArgument(const KernelArgument& argument, Buffers buffers, v1::Kernel& kernel);

// Calls `set` for each parameter of `dispatch`, with its index among all of the arguments. For
// workgroup memory `value` is null.
absl::Status SetParameters(
    const Dispatch& dispatch,
    absl::FunctionRef<absl::Status(uint32_t index, size_t size, const void* value)> set);

// The obstacle to saving an OpenCL program whose kernels can keep values between launches.
inline constexpr std::string_view kHasProgramScopeVariables =
    "it has program-scope variables, which its driver does not show; use buffers instead";

// Whether a module that ReflectKernels has passed has such variables.
bool HasProgramScopeVariables(std::string_view spirv);

// Validates a module of the OpenCL kind, and describes its kernels' names, arguments and fixed
// workgroup sizes.
absl::StatusOr<v1::Program> ReflectKernels(std::string_view name, std::string_view spirv,
                                           Buffers buffers);

}  // namespace acceld::backend::shaders
