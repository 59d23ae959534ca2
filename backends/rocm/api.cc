#include "backends/rocm/api.h"

#include "absl/strings/str_cat.h"
#include "acceld/v1/error.pb.h"
#include "backends/runtime_library.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::rocm {

absl::StatusOr<Api> Api::Load() {
  ASSIGN_OR_RETURN(const DynamicLibrary library,
                   OpenRuntime({"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5",
                                "/opt/rocm/lib/libamdhip64.so"},
                               "for an AMD GPU, install ROCm 5.2 or later"));
  Api api;
  absl::Status bound;
  ACCELD_HIP_FUNCTIONS(ACCELD_BIND)
  RETURN_IF_ERROR(bound);
  return api;
}

absl::Status Api::Check(hipError_t result, std::string_view call) const {
  if (result == hipSuccess) return absl::OkStatus();
  const std::string message = absl::StrCat(call, ": ", hipGetErrorName(result));
  switch (result) {
    case hipErrorAssert:
    case hipErrorECCNotCorrectable:
    case hipErrorIllegalAddress:
    case hipErrorLaunchFailure:
    case hipErrorLaunchTimeOut:
      return DeviceLost(message);
    case hipErrorOutOfMemory:
      return MakeError(v1::ERROR_REASON_OUT_OF_MEMORY, message);
    case hipErrorInvalidConfiguration:
    case hipErrorInvalidImage:
    case hipErrorInvalidKernelFile:
    case hipErrorInvalidValue:
    case hipErrorLaunchOutOfResources:
    case hipErrorNoBinaryForGpu:
    case hipErrorSharedObjectInitFailed:
    case hipErrorSharedObjectSymbolNotFound:
      return InvalidArgument(message);
    default:
      return Internal(message);
  }
}

}  // namespace acceld::backend::rocm
