// Starting the driver, its devices and their contexts.
#include "tests/drivers/cuda/context.h"

#include <sched.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <climits>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace acceld::test::cuda {
namespace {

// The groups before this one are those of the GPUs' ids.
constexpr int kMpsClients = 1023;

struct Process {
  std::mutex mutex;
  // Of the process that called cuInit. The driver does not work in its children.
  std::atomic<pid_t> pid = 0;
  std::vector<const Gpu*> gpus;
  std::map<const Gpu*, std::unique_ptr<CUctx_st>> contexts;
  std::unique_ptr<Presence> mps_client;
  std::atomic<CUresult> fault = CUDA_SUCCESS;
};

// It is never destroyed: threads may outlive the process's own clean-up.
Process& ThisProcess() {
  static auto* const process = new Process;
  return *process;
}

thread_local CUcontext current_context = nullptr;

// As the real driver does, it goes on without MPS if this fails for any reason.
bool ConnectsToMps() {
  const char* folder = std::getenv("CUDA_MPS_PIPE_DIRECTORY");  // NOLINT(concurrency-mt-unsafe)
  if (!Host::Get().mps || folder == nullptr) return false;
  sockaddr_un address{.sun_family = AF_UNIX};
  absl::StrCat(folder, "/control").copy(address.sun_path, sizeof(address.sun_path) - 1);
  const int control = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  const bool connected =
      connect(control, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0;
  close(control);
  return connected;
}

CUresult FindGpu(CUdevice device, const Gpu*& gpu) {
  if (ThisProcess().pid != getpid()) return CUDA_ERROR_NOT_INITIALIZED;
  const auto& gpus = ThisProcess().gpus;
  if (device < 0 || std::cmp_greater_equal(device, gpus.size())) return CUDA_ERROR_INVALID_DEVICE;
  return Answer(&gpu, gpus[device]);
}

std::map<CUdevice_attribute, int> AttributesOf(const Gpu& gpu) {
  int mode = gpu.exclusive ? CU_COMPUTEMODE_EXCLUSIVE_PROCESS : CU_COMPUTEMODE_DEFAULT;
  if (gpu.prohibited) mode = CU_COMPUTEMODE_PROHIBITED;
  return {{CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, gpu.major() >= 9},
          {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu.major()},
          {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu.capability % 10},
          {CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, mode},
          {CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, !gpu.vgpu},
          {CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, 1},
          {CU_DEVICE_ATTRIBUTE_INTEGRATED, 0},
          {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 4 << 20},
          {CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_LAYERED_LAYERS, 2048},
          {CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_LAYERED_WIDTH, 32768},
          {CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE3D_DEPTH, 16384},
          {CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACECUBEMAP_LAYERED_WIDTH, 32768},
          {CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_LAYERS, 2048},
          {CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_WIDTH, 32768},
          {CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_MIPMAPPED_WIDTH, 32768},
          {CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH, 16384},
          {CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_LAYERED_WIDTH, 32768},
          {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 1024},
          {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 1024},
          {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 64},
          {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, INT_MAX},
          {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 65535},
          {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 65535},
          {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10},
          {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, gpu.shared_kib << 10},
          {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
          {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, gpu.threads_per_multiprocessor()},
          {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, !gpu.vgpu},
          {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu.multiprocessors},
          {CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, gpu.id},
          {CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, 0},
          {CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, 0xC0DA},
          {CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED, gpu.major() >= 9},
          {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, !gpu.vgpu},
          {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32}};
}

// The name and the description. Null for an error that the double never returns.
const std::pair<const char*, const char*>* TextsOf(CUresult error) {
#define CUDA_TEXTS(name, text)                       \
  {                                                  \
    CUDA_ERROR_##name, { "CUDA_ERROR_" #name, text } \
  }
  static const auto* const texts = new std::map<CUresult, std::pair<const char*, const char*>>{
      CUDA_TEXTS(ASSERT, "device-side assert triggered"),
      CUDA_TEXTS(COOPERATIVE_LAUNCH_TOO_LARGE, "too many blocks in cooperative launch"),
      CUDA_TEXTS(DEVICE_UNAVAILABLE, "the device is busy or unavailable"),
      CUDA_TEXTS(ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
      CUDA_TEXTS(ILLEGAL_INSTRUCTION, "an illegal instruction was encountered"),
      CUDA_TEXTS(INVALID_CLUSTER_SIZE, "the cluster is misconfigured"),
      CUDA_TEXTS(INVALID_CONTEXT, "invalid device context"),
      CUDA_TEXTS(INVALID_DEVICE, "invalid device ordinal"),
      CUDA_TEXTS(INVALID_HANDLE, "invalid resource handle"),
      CUDA_TEXTS(INVALID_IMAGE, "device kernel image is invalid"),
      CUDA_TEXTS(INVALID_PTX, "a PTX JIT compilation failed"),
      CUDA_TEXTS(INVALID_VALUE, "invalid argument"),
      CUDA_TEXTS(LAUNCH_FAILED, "unspecified launch failure"),
      CUDA_TEXTS(LAUNCH_OUT_OF_RESOURCES, "too many resources requested for launch"),
      CUDA_TEXTS(MISALIGNED_ADDRESS, "misaligned address"),
      CUDA_TEXTS(NOT_INITIALIZED, "initialization error"),
      CUDA_TEXTS(NOT_SUPPORTED, "operation not supported"),
      CUDA_TEXTS(NO_BINARY_FOR_GPU, "no kernel image is available for the device"),
      CUDA_TEXTS(NO_DEVICE, "no CUDA-capable device is detected"),
      CUDA_TEXTS(OUT_OF_MEMORY, "out of memory"),
      CUDA_TEXTS(UNKNOWN, "unknown error"),
      CUDA_TEXTS(UNSUPPORTED_PTX_VERSION, "the PTX was compiled with an unsupported toolchain")};
#undef CUDA_TEXTS
  const auto found = texts->find(error);
  return found != texts->end() ? &found->second : nullptr;
}

}  // namespace

void Fault(CUresult error) {
  CUresult none = CUDA_SUCCESS;
  // The clients of an MPS server share its context on the GPU.
  if (ThisProcess().fault.compare_exchange_strong(none, error) &&
      ThisProcess().mps_client != nullptr) {
    Presence::Alert(kMpsClients);
  }
}

CUresult FaultError() { return ThisProcess().fault; }

CUresult CheckDriver() {
  return ThisProcess().pid == 0 ? CUDA_ERROR_NOT_INITIALIZED : FaultError();
}

CUresult CheckContext() {
  CUDA_TRY(CheckDriver());
  if (current_context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  return current_context->references > 0 ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult CheckStream(CUstream stream) {
  CUDA_TRY(CheckContext());
  Require(stream != nullptr, "work is not put on the default stream");
  const std::scoped_lock lock(current_context->mutex);
  return current_context->streams.contains(stream) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUcontext CurrentContext() { return current_context; }

CUcontext ContextOf(const Gpu& gpu) {
  Process& process = ThisProcess();
  const std::scoped_lock lock(process.mutex);
  const auto found = process.contexts.find(&gpu);
  if (found == process.contexts.end() || found->second->references == 0) return nullptr;
  return found->second.get();
}

}  // namespace acceld::test::cuda

using namespace acceld::test::cuda;  // NOLINT(google-build-using-namespace)

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
void CUctx_st::Synchronize() {
  std::unique_lock lock(mutex);
  const std::set<CUstream> all = streams;
  lock.unlock();
  for (CUstream stream : all) stream->Synchronize();
  FlushOutput();
}

void CUctx_st::Print(std::string_view text) {
  const std::scoped_lock lock(mutex);
  if (output.size() < 1 << 20) output += text;
}

void CUctx_st::FlushOutput() {
  const std::scoped_lock lock(mutex);
  (void)std::fwrite(output.data(), 1, output.size(), stdout);
  (void)std::fflush(stdout);
  output.clear();
}

CUresult cuDriverGetVersion(int* version) { return Answer(version, Host::Get().version); }

CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = TextsOf(error) != nullptr ? TextsOf(error)->first : nullptr;
  return *name != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = TextsOf(error) != nullptr ? TextsOf(error)->second : nullptr;
  return *text != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuInit(unsigned flags) {
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  CUDA_TRY(static_cast<CUresult>(Host::Get().init_error));
  Process& process = ThisProcess();
  const std::scoped_lock lock(process.mutex);
  if (process.pid != 0 && process.pid != getpid()) return CUDA_ERROR_NOT_INITIALIZED;
  if (process.pid == 0) {
    process.gpus = Host::Get().VisibleGpus();
    if (ConnectsToMps()) {
      process.mps_client =
          std::make_unique<Presence>(kMpsClients, [] { Fault(CUDA_ERROR_LAUNCH_FAILED); });
    }
    process.pid = getpid();
  }
  return process.gpus.empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  CUDA_TRY(CheckDriver());
  return Answer(count, ThisProcess().gpus.size());
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  const Gpu* gpu = nullptr;
  CUDA_TRY(FindGpu(ordinal, gpu));
  return Answer(device, ordinal);
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  const Gpu* gpu = nullptr;
  CUDA_TRY(FindGpu(device, gpu));
  (void)std::snprintf(name, length, "%s (test double)", gpu->name.c_str());
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  const Gpu* gpu = nullptr;
  CUDA_TRY(FindGpu(device, gpu));
  std::string bytes;
  if (!absl::HexStringToBytes(absl::StrReplaceAll(gpu->Label().substr(4), {{"-", ""}}), &bytes))
    return CUDA_ERROR_UNKNOWN;
  bytes.copy(uuid->bytes, sizeof(uuid->bytes));
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  const Gpu* gpu = nullptr;
  CUDA_TRY(FindGpu(device, gpu));
  return Answer(bytes, gpu->memory);
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  const Gpu* gpu = nullptr;
  CUDA_TRY(FindGpu(device, gpu));
  const auto attributes = AttributesOf(*gpu);
  acceld::test::Require(attributes.contains(attribute), "an attribute is added to it before use");
  return Answer(value, attributes.at(attribute));
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* out, CUdevice device) {
  const Gpu* gpu = nullptr;
  CUDA_TRY(FindGpu(device, gpu));
  CUDA_TRY(FaultError());
  if (gpu->prohibited) return CUDA_ERROR_UNKNOWN;
  Process& process = ThisProcess();
  const std::scoped_lock lock(process.mutex);
  auto& context = process.contexts[gpu];
  if (context == nullptr) context = std::make_unique<CUctx_st>(*gpu);
  if (context->references == 0 && gpu->exclusive && process.mps_client == nullptr) {
    if (Host::Get().mps || Presence::Count(gpu->id) > 0) return CUDA_ERROR_DEVICE_UNAVAILABLE;
    context->presence = std::make_unique<Presence>(gpu->id);
  }
  ++context->references;
  return Answer(out, context.get());
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  const Gpu* gpu = nullptr;
  CUDA_TRY(FindGpu(device, gpu));
  CUcontext context = ContextOf(*gpu);
  if (context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  const std::scoped_lock lock(ThisProcess().mutex);
  if (--context->references == 0) context->presence = nullptr;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  if (ThisProcess().pid == 0) return CUDA_ERROR_NOT_INITIALIZED;
  return Answer(&current_context, context);
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
  CUDA_TRY(CheckContext());
  acceld::test::Require(limit == CU_LIMIT_STACK_SIZE, "only the stacks' limit is set");
  current_context->Synchronize();
  return current_context->memory.ResizeStacks(value) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuCtxSynchronize() {
  if (current_context == nullptr) return CheckContext();
  current_context->Synchronize();
  return CheckContext();
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
