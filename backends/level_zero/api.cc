#include "backends/level_zero/api.h"

#include "absl/strings/str_cat.h"
#include "acceld/v1/error.pb.h"
#include "backends/runtime_library.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::level_zero {

absl::StatusOr<Api> Api::Load() {
  ASSIGN_OR_RETURN(const DynamicLibrary library,
                   OpenRuntime({"libze_loader.so.1"},
                               "for an Intel GPU or NPU, install Level Zero's loader and driver"));
  Api api;
  absl::Status bound;
  ACCELD_LEVEL_ZERO_FUNCTIONS(ACCELD_BIND)
  RETURN_IF_ERROR(bound);
  if (api.zeInit(0) == ZE_RESULT_SUCCESS) return api;
  return Unavailable("the loader finds no driver that has a device; for an Intel GPU or NPU, ",
                     "install its Level Zero driver");
}

absl::Status Check(ze_result_t result, std::string_view call) {
  switch (result) {
    case ZE_RESULT_SUCCESS:
      return absl::OkStatus();
    case ZE_RESULT_ERROR_DEVICE_LOST:
      return DeviceLost(call, ": the device has hung, or was reset or removed");
    case ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY:
    case ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY:
      return MakeError(v1::ERROR_REASON_OUT_OF_MEMORY,
                       absl::StrCat(call, ": the driver is out of memory"));
    case ZE_RESULT_ERROR_INVALID_GLOBAL_WIDTH_DIMENSION:
    case ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION:
      return InvalidArgument(call, ": the driver refuses the launch's shape");
    case ZE_RESULT_ERROR_UNSUPPORTED_FEATURE:
      return Unsupported(call, ": the driver lacks it");
    default:
      return Internal(call, ": Level Zero error 0x", absl::Hex(result));
  }
}

}  // namespace acceld::backend::level_zero
