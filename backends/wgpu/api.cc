#include "backends/wgpu/api.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/error.pb.h"
#include "backends/runtime_library.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::wgpu {
namespace {

// Its structs change from one major version to the next, and its file's name does not.
constexpr uint32_t kMajorVersion = 27;

absl::Status& KeptError() {
  thread_local absl::Status error;
  return error;
}

}  // namespace

absl::StatusOr<Api> Api::Load() {
  const std::string advice = absl::StrCat("install wgpu-native ", kMajorVersion);
  ASSIGN_OR_RETURN(const DynamicLibrary library, OpenRuntime({"libwgpu_native.so"}, advice));
  Api api;
  absl::Status bound;
  ACCELD_WGPU_FUNCTIONS(ACCELD_BIND)
  RETURN_IF_ERROR(bound);
  // A build from source says 0.
  if (const uint32_t major = api.wgpuGetVersion() >> 24; major != 0 && major != kMajorVersion)
    return Unavailable("libwgpu_native.so is of version ", major, "; ", advice);
  return api;
}

void KeepError(const WGPUDevice*, WGPUErrorType type, WGPUStringView message, void*, void*) {
  const auto reason = type == WGPUErrorType_Validation    ? v1::ERROR_REASON_INVALID_ARGUMENT
                      : type == WGPUErrorType_OutOfMemory ? v1::ERROR_REASON_OUT_OF_MEMORY
                                                          : v1::ERROR_REASON_DEVICE_LOST;
  // It begins "Validation Error", and then has a line that names the call.
  std::string_view text = View(message);
  if (const size_t cause = text.find('\n', text.find("In wgpu")); cause != std::string_view::npos)
    text = absl::StripAsciiWhitespace(text.substr(cause));
  KeptError().Update(MakeError(reason, text));
}

absl::Status TakeError() { return std::exchange(KeptError(), absl::OkStatus()); }

}  // namespace acceld::backend::wgpu
