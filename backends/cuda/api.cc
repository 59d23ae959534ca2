#include "backends/cuda/api.h"

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/error.pb.h"
#include "backends/runtime_library.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::cuda {
namespace {

constexpr int kMinVersion = 12040;

absl::StatusOr<Api> Load() {
  ASSIGN_OR_RETURN(const DynamicLibrary library,
                   OpenRuntime({"libcuda.so.1"}, "for an NVIDIA GPU, install its driver"));
  Api api;
  RETURN_IF_ERROR(library.Bind("cuDriverGetVersion", api.cuDriverGetVersion));
  if (api.cuDriverGetVersion(&api.version) != CUDA_SUCCESS || api.version < kMinVersion) {
    return Unavailable("the NVIDIA driver is too old: CUDA 12.4 or later is needed");
  }
  absl::Status bound;
  ACCELD_CUDA_FUNCTIONS(ACCELD_BIND)
  RETURN_IF_ERROR(bound);
  if (const CUresult result = api.cuInit(0); result != CUDA_SUCCESS) {
    return Unavailable("cuInit: ", api.Explain(result));
  }
  return api;
}

}  // namespace

absl::StatusOr<const Api*> Api::Get() {
  static const absl::NoDestructor<absl::StatusOr<Api>> api(Load());
  RETURN_IF_ERROR(api->status());
  return &**api;
}

std::string Api::Explain(CUresult result) const {
  const char* name = nullptr;
  const char* text = nullptr;
  cuGetErrorName(result, &name);
  cuGetErrorString(result, &text);
  if (name == nullptr || text == nullptr) return absl::StrCat("CUDA error ", result);
  return absl::StrCat(text, " (", name, ")");
}

absl::Status Api::Failure(CUresult result, std::string_view call) const {
  switch (result) {
    // After one of these the driver refuses every call in the process, even a reset.
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
      cuCtxSynchronize();  // Prints the text of a failed assert.
      return DeviceLost(Explain(result));
    case CUDA_ERROR_OUT_OF_MEMORY:
      return MakeError(v1::ERROR_REASON_OUT_OF_MEMORY, absl::StrCat(call, ": ", Explain(result)));
    case CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE:
    case CUDA_ERROR_INVALID_CLUSTER_SIZE:
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES:
      return InvalidArgument(call, ": ", Explain(result));
    default:
      return Internal(call, ": ", Explain(result));
  }
}

int Api::Attribute(CUdevice device, CUdevice_attribute attribute) const {
  int value = 0;
  cuDeviceGetAttribute(&value, attribute, device);
  return value;
}

}  // namespace acceld::backend::cuda
