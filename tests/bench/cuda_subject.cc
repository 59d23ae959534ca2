// Plain CUDA driver API code, as a program with a local GPU would have it.
#include <array>

#include "backends/cuda/api.h"
#include "backends/cuda/nvrtc.h"
#include "base/dynamic_library.h"
#include "base/status_macros.h"
#include "tests/bench/subject.h"

#define CALL(function, ...) RETURN_IF_ERROR(api_.Check(api_.function(__VA_ARGS__), #function))

namespace acceld::bench {
namespace {

// The calls that the backend has no use for.
#define ACCELD_MORE_CUDA_FUNCTIONS(X) \
  X(cuMemAlloc) X(cuMemPoolSetAttribute) X(cuMemcpyDtoH) X(cuMemcpyHtoD) X(cuModuleGetFunction)

struct Api : backend::cuda::Api {
#define ACCELD_DECLARE(name) \
  decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  ACCELD_MORE_CUDA_FUNCTIONS(ACCELD_DECLARE)
#undef ACCELD_DECLARE
};

class NativeCuda final : public Subject {
 public:
  explicit NativeCuda(const Api& api) : api_(api) {}
  NativeCuda(const NativeCuda&) = delete;
  NativeCuda& operator=(const NativeCuda&) = delete;
  // Releasing the context frees all else.
  ~NativeCuda() override {
    if (context_ != nullptr) api_.cuDevicePrimaryCtxRelease(device_);
  }

  absl::Status Start(int index, const std::string& cubin, uint64_t transfer_bytes) {
    CALL(cuDeviceGet, &device_, index);
    CALL(cuDevicePrimaryCtxRetain, &context_, device_);
    CALL(cuCtxSetCurrent, context_);
    CUmodule module = nullptr;
    CALL(cuModuleLoadDataEx, &module, cubin.data(), 0, nullptr, nullptr);
    CALL(cuModuleGetFunction, &kernel_, module, "count");
    CALL(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
    CALL(cuMemAlloc, &counter_, sizeof(uint32_t));
    CALL(cuMemAlloc, &payload_, transfer_bytes);
    CALL(cuMemsetD32Async, counter_, 0, 1, stream_);
    CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED};
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = device_;
    CALL(cuMemPoolCreate, &pool_, &properties);
    cuuint64_t keep_all = UINT64_MAX;
    CALL(cuMemPoolSetAttribute, pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all);
    return Finish();
  }

  absl::Status Launch(int count) override {
    std::array<void*, 1> parameters = {&counter_};
    for (int i = 0; i < count; ++i) {
      CALL(cuLaunchKernel, kernel_, 1, 1, 1, 1, 1, 1, 0, stream_, parameters.data(), nullptr);
    }
    return Finish();
  }

  absl::StatusOr<uint32_t> ReadCounter() override {
    uint32_t counter = 0;
    CALL(cuMemcpyDtoH, &counter, counter_, sizeof(counter));
    return counter;
  }

  absl::Status Churn(int count) override {
    for (int i = 0; i < count; ++i) {
      CUdeviceptr address = 0;
      CALL(cuMemAllocFromPoolAsync, &address, kChurnBytes, pool_, stream_);
      CALL(cuMemFreeAsync, address, stream_);
    }
    return Finish();
  }

  absl::Status Upload(std::span<const char> data) override {
    CALL(cuMemcpyHtoD, payload_, data.data(), data.size());
    // From pageable memory, that returns before the last bytes have arrived.
    return api_.Check(api_.cuCtxSynchronize(), "cuCtxSynchronize");
  }

  absl::Status Download(std::span<char> data) override {
    return api_.Check(api_.cuMemcpyDtoH(data.data(), payload_, data.size()), "cuMemcpyDtoH");
  }

 private:
  absl::Status Finish() {
    return api_.Check(api_.cuStreamSynchronize(stream_), "cuStreamSynchronize");
  }

  const Api api_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  CUfunction kernel_ = nullptr;
  CUstream stream_ = nullptr;
  CUmemoryPool pool_ = nullptr;
  CUdeviceptr counter_ = 0;
  CUdeviceptr payload_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Subject>> CudaSubject(const v1::Device& device, int index,
                                                     uint64_t transfer_bytes) {
  ASSIGN_OR_RETURN(const backend::cuda::Api* common, backend::cuda::Api::Get());
  ASSIGN_OR_RETURN(const DynamicLibrary library, DynamicLibrary::Open({"libcuda.so.1"}));
  Api api{*common};
#define ACCELD_BIND(name) RETURN_IF_ERROR(library.Bind(ACCELD_SYMBOL(name), api.name));
  ACCELD_MORE_CUDA_FUNCTIONS(ACCELD_BIND)
#undef ACCELD_BIND
  ASSIGN_OR_RETURN(const auto nvrtc, backend::cuda::Nvrtc::Load(api.version / 1000));
  ASSIGN_OR_RETURN(const v1::ProgramSource source, CounterSource(device));
  ASSIGN_OR_RETURN(const backend::Binary binary, nvrtc.Compile(source, device.architecture()));
  auto subject = std::make_unique<NativeCuda>(api);
  RETURN_IF_ERROR(subject->Start(index, binary.code, transfer_bytes));
  return subject;
}

}  // namespace acceld::bench
