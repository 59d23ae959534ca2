#include "backends/cuda/api.h"

#include <atomic>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/error.pb.h"
#include "backends/runtime_library.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::cuda {
namespace {

constexpr int kMinVersion = 12040;

std::atomic<bool> started = false;

absl::StatusOr<Api> BindDriver() {
  ASSIGN_OR_RETURN(const DynamicLibrary library,
                   OpenRuntime({"libcuda.so.1"}, "for an NVIDIA GPU, install its driver"));
  Api api;
  RETURN_IF_ERROR(library.Bind("cuDriverGetVersion", api.cuDriverGetVersion));
  if (api.cuDriverGetVersion(&api.version) == CUDA_ERROR_STUB_LIBRARY) {
    return Unavailable(
        "libcuda.so.1 is the CUDA toolkit's stub, and not the driver; take its folder off the "
        "library path");
  }
  if (api.version < kMinVersion) {
    return Unavailable("the NVIDIA driver is too old: it has CUDA ", api.version / 1000, ".",
                       api.version % 1000 / 10,
                       ", and 12.4 is needed, which drivers 535 and 545 lack; install driver 550 "
                       "or later, or on a data-centre GPU put the folder of NVIDIA's package "
                       "cuda-compat in $LD_LIBRARY_PATH");
  }
  absl::Status bound;
  ACCELD_CUDA_FUNCTIONS(ACCELD_BIND)
  RETURN_IF_ERROR(bound);
  return api;
}

// For an error of cuInit.
std::string_view RemedyFor(CUresult result) {
  switch (result) {
    case CUDA_ERROR_NO_DEVICE:
      return "; check that nvidia-smi lists a GPU, that /dev/nvidia0 exists, and that "
             "$CUDA_VISIBLE_DEVICES does not hide it";
    case CUDA_ERROR_SYSTEM_NOT_READY:
      return "; on a host with NVSwitch, start nvidia-fabricmanager, of the driver's version";
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
      return "; libcuda and the kernel's module have different versions, so reboot after an "
             "upgrade";
    case CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE:
      return "; this GPU cannot use cuda-compat, so take that off the library path";
    case CUDA_ERROR_DEVICE_NOT_LICENSED:
      return "; the vGPU has no licence, so check nvidia-gridd";
    case CUDA_ERROR_UNKNOWN:
      return "; if /dev/nvidia-uvm is missing, run `nvidia-modprobe -u -c 0`";
    default:
      return "";
  }
}

}  // namespace

absl::StatusOr<const Api*> Api::Load() {
  static const absl::NoDestructor<absl::StatusOr<Api>> api(BindDriver());
  RETURN_IF_ERROR(api->status());
  return &**api;
}

absl::StatusOr<const Api*> Api::Get() {
  ASSIGN_OR_RETURN(const Api* api, Load());
  static const CUresult result = api->cuInit(0);
  started = true;
  if (result != CUDA_SUCCESS)
    return Unavailable("cuInit: ", api->Explain(result), RemedyFor(result));
  return api;
}

bool Api::IsStarted() { return started; }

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
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_EXTERNAL_DEVICE:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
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
