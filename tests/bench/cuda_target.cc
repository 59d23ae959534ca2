// Plain CUDA driver API code, as a program with a local GPU would have it.
#include <cuda.h>

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/api/errors.h"
#include "base/os/dynamic_library.h"
#include "base/status_macros.h"
#include "tests/bench/setup.h"
#include "tests/bench/target.h"

#define CALL(function, ...) RETURN_IF_ERROR(Check(function##_(__VA_ARGS__), #function))

#define ACCELD_NATIVE_FUNCTIONS(X) \
  X(cuCtxSetCurrent)               \
  X(cuCtxSynchronize)              \
  X(cuDeviceGet)                   \
  X(cuDevicePrimaryCtxRelease)     \
  X(cuDevicePrimaryCtxRetain)      \
  X(cuGraphInstantiateWithFlags)   \
  X(cuGraphLaunch)                 \
  X(cuInit)                        \
  X(cuLaunchKernel)                \
  X(cuMemAlloc)                    \
  X(cuMemAllocFromPoolAsync)       \
  X(cuMemFreeAsync)                \
  X(cuMemHostAlloc)                \
  X(cuMemPoolCreate)               \
  X(cuMemPoolSetAttribute)         \
  X(cuMemcpyDtoH)                  \
  X(cuMemcpyDtoHAsync)             \
  X(cuMemcpyHtoD)                  \
  X(cuMemcpyHtoDAsync)             \
  X(cuMemsetD32Async)              \
  X(cuModuleGetFunction)           \
  X(cuModuleLoadData)              \
  X(cuStreamBeginCapture)          \
  X(cuStreamCreate)                \
  X(cuStreamEndCapture)            \
  X(cuStreamSynchronize)

namespace acceld::bench {
namespace {

absl::Status Check(CUresult result, std::string_view call) {
  return result == CUDA_SUCCESS ? absl::OkStatus() : Internal(call, " failed with error ", result);
}

class NativeCuda final : public BenchmarkTarget {
 public:
  NativeCuda() = default;
  NativeCuda(const NativeCuda&) = delete;
  NativeCuda& operator=(const NativeCuda&) = delete;
  // Releasing the context frees all else.
  ~NativeCuda() override {
    if (context_ != nullptr) cuDevicePrimaryCtxRelease_(device_);
  }

  absl::Status Start(const Setup& setup) {
    ASSIGN_OR_RETURN(const DynamicLibrary library, DynamicLibrary::Open({setup.libcuda}));
    absl::Status bound;
#define ACCELD_BIND_MEMBER(name) bound.Update(library.Bind(ACCELD_SYMBOL(name), name##_));
    ACCELD_NATIVE_FUNCTIONS(ACCELD_BIND_MEMBER)
#undef ACCELD_BIND_MEMBER
    RETURN_IF_ERROR(bound);
    ASSIGN_OR_RETURN(const uint32_t index, IndexOf(setup.device));
    CALL(cuInit, 0);
    CALL(cuDeviceGet, &device_, static_cast<int>(index));
    CALL(cuDevicePrimaryCtxRetain, &context_, device_);
    CALL(cuCtxSetCurrent, context_);
    CUmodule module = nullptr;
    CALL(cuModuleLoadData, &module, setup.binary.data());
    CALL(cuModuleGetFunction, &kernel_, module, "count");
    CALL(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
    CALL(cuMemAlloc, &counter_, sizeof(uint32_t));
    CALL(cuMemsetD32Async, counter_, 0, 1, stream_);
    return Finish();
  }

  absl::Status Launch(int count) override {
    RETURN_IF_ERROR(Enqueue(count));
    return Finish();
  }

  absl::StatusOr<uint32_t> ReadCounter() override {
    uint32_t counter = 0;
    CALL(cuMemcpyDtoH, &counter, counter_, sizeof(counter));
    return counter;
  }

  absl::Status Churn(int count) override {
    if (pool_ == nullptr) {
      CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED};
      properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
      properties.location.id = device_;
      CALL(cuMemPoolCreate, &pool_, &properties);
      cuuint64_t keep_all = UINT64_MAX;
      CALL(cuMemPoolSetAttribute, pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all);
    }
    for (int i = 0; i < count; ++i) {
      CUdeviceptr address = 0;
      CALL(cuMemAllocFromPoolAsync, &address, kChurnBytes, pool_, stream_);
      CALL(cuMemFreeAsync, address, stream_);
    }
    return Finish();
  }

  absl::Status Record(int count) override {
    CUgraph graph = nullptr;
    CALL(cuStreamBeginCapture, stream_, CU_STREAM_CAPTURE_MODE_GLOBAL);
    RETURN_IF_ERROR(Enqueue(count));
    CALL(cuStreamEndCapture, stream_, &graph);
    CALL(cuGraphInstantiateWithFlags, &graph_, graph, 0);
    return absl::OkStatus();
  }

  absl::Status Replay(int count) override {
    for (int i = 0; i < count; ++i) CALL(cuGraphLaunch, graph_, stream_);
    return Finish();
  }

  absl::Status Reserve(uint64_t bytes) override {
    bytes_ = bytes;
    CALL(cuMemAlloc, &payload_, bytes);
    return absl::OkStatus();
  }

  absl::Status Upload(std::span<const char> data) override {
    CALL(cuMemcpyHtoD, payload_, data.data(), data.size());
    // From pageable memory, that returns before the last bytes have arrived.
    return Check(cuCtxSynchronize_(), "cuCtxSynchronize");
  }

  absl::Status Download(std::span<char> data) override {
    CALL(cuMemcpyDtoH, data.data(), payload_, data.size());
    return absl::OkStatus();
  }

  absl::StatusOr<std::span<char>> Map() override {
    CALL(cuMemHostAlloc, &pinned_, bytes_, 0);
    return std::span(static_cast<char*>(pinned_), bytes_);
  }

  absl::Status CopyMapped(bool to_device) override {
    if (to_device) {
      CALL(cuMemcpyHtoDAsync, payload_, pinned_, bytes_, stream_);
    } else {
      CALL(cuMemcpyDtoHAsync, pinned_, payload_, bytes_, stream_);
    }
    return Finish();
  }

 private:
  absl::Status Enqueue(int count) {
    std::array<void*, 1> parameters = {&counter_};
    for (int i = 0; i < count; ++i) {
      CALL(cuLaunchKernel, kernel_, 1, 1, 1, 1, 1, 1, 0, stream_, parameters.data(), nullptr);
    }
    return absl::OkStatus();
  }

  absl::Status Finish() { return Check(cuStreamSynchronize_(stream_), "cuStreamSynchronize"); }

#define ACCELD_DECLARE_MEMBER(name) \
  decltype(&::name) name##_ = nullptr;  // NOLINT(bugprone-macro-parentheses)
  ACCELD_NATIVE_FUNCTIONS(ACCELD_DECLARE_MEMBER)
#undef ACCELD_DECLARE_MEMBER

  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  CUfunction kernel_ = nullptr;
  CUstream stream_ = nullptr;
  CUmemoryPool pool_ = nullptr;
  CUgraphExec graph_ = nullptr;
  CUdeviceptr counter_ = 0;
  CUdeviceptr payload_ = 0;
  void* pinned_ = nullptr;
  uint64_t bytes_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<BenchmarkTarget>> CudaTarget(const Setup& setup) {
  auto target = std::make_unique<NativeCuda>();
  RETURN_IF_ERROR(target->Start(setup));
  return target;
}

}  // namespace acceld::bench
