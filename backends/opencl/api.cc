#include "backends/opencl/api.h"

#include "absl/strings/str_cat.h"
#include "acceld/v1/error.pb.h"
#include "backends/runtime_library.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::opencl {

absl::StatusOr<Api> Api::Load() {
  ASSIGN_OR_RETURN(
      const DynamicLibrary library,
      OpenRuntime({"libOpenCL.so.1"}, "install an OpenCL loader, such as ocl-icd, and a driver"));
  Api api;
  absl::Status bound;
  ACCELD_OPENCL_FUNCTIONS(ACCELD_BIND)
  RETURN_IF_ERROR(bound);
  library.Bind("clCreateProgramWithIL", api.clCreateProgramWithIL).IgnoreError();
  return api;
}

absl::Status Check(cl_int result, std::string_view call) {
  switch (result) {
    case CL_SUCCESS:
      return absl::OkStatus();
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
    case CL_OUT_OF_HOST_MEMORY:
      return MakeError(v1::ERROR_REASON_OUT_OF_MEMORY,
                       absl::StrCat(call, ": the driver is out of memory"));
    // Drivers say either of these once a kernel has faulted.
    case CL_OUT_OF_RESOURCES:
    case CL_INVALID_COMMAND_QUEUE:
      return DeviceLost(call, ": OpenCL error ", result, ", as follows a bad address in a kernel");
    case CL_INVALID_GLOBAL_OFFSET:
    case CL_INVALID_GLOBAL_WORK_SIZE:
    case CL_INVALID_WORK_GROUP_SIZE:
    case CL_INVALID_WORK_ITEM_SIZE:
      return InvalidArgument(call, ": the driver refuses the launch's shape (error ", result, ")");
    default:
      return Internal(call, ": OpenCL error ", result);
  }
}

}  // namespace acceld::backend::opencl
