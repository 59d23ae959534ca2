#include "tests/support/kernels.h"

#include <algorithm>
#include <cstdlib>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/os/file.h"
#include "tests/support/kernel_text.h"

namespace acceld::test {

std::optional<v1::ProgramSource> KernelSource(const v1::Device& device, std::string_view name) {
  const std::map<int, std::string_view> texts = {
      {v1::KERNEL_FORMAT_CUDA, kCudaKernels}, {v1::KERNEL_FORMAT_GLSL, kGlslKernels},
      {v1::KERNEL_FORMAT_HIP, kCudaKernels},  {v1::KERNEL_FORMAT_OPENCL, kOpenClKernels},
      {v1::KERNEL_FORMAT_WGSL, kWgslKernels}, {v1::KERNEL_FORMAT_C, kCKernels},
      {v1::KERNEL_FORMAT_HLSL, kHlslKernels}, {v1::KERNEL_FORMAT_MSL, kMslKernels}};
  for (const int format : device.kernel_formats()) {
    if (!texts.contains(format)) continue;
    v1::ProgramSource source;
    source.set_format(static_cast<v1::KernelFormat>(format));
    source.set_name(name);
    std::string_view text = texts.at(format);
    if (format == v1::KERNEL_FORMAT_WGSL || format == v1::KERNEL_FORMAT_MSL) {
      text.remove_prefix(text.find(absl::StrCat("// == ", name)));
      text = text.substr(0, text.find("\n// == "));
    }
    source.set_code(text);
    (*source.mutable_defines())[absl::AsciiStrToUpper(name)] = "1";
    return source;
  }
  const char* folder = std::getenv("ACCELD_CODE_OBJECTS");  // NOLINT(concurrency-mt-unsafe)
  if (folder == nullptr ||
      std::ranges::count(device.kernel_formats(), v1::KERNEL_FORMAT_HSACO) == 0)
    return std::nullopt;
  v1::ProgramSource source;
  source.set_format(v1::KERNEL_FORMAT_HSACO);
  source.set_name(name);
  source.set_code(ReadFile(absl::StrCat(folder, "/", name, ".hsaco")).value_or(""));
  return source;
}

uint32_t Churned(uint32_t value, uint32_t rounds) {
  for (uint32_t i = 0; i < rounds; ++i) value = (value ^ value >> 7) * 1664525U + 1013904223U;
  return value;
}

}  // namespace acceld::test
