#include "tests/bench/device_cases.h"

#include <cublas_v2.h>

#include <array>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "acceld/buffer.h"
#include "acceld/client.h"
#include "acceld/device.h"
#include "acceld/operations.h"
#include "acceld/program.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"
#include "backends/cuda/api.h"
#include "backends/cuda/toolkit.h"
#include "backends/options.h"
#include "backends/registry.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "tests/bench/target.h"

#define API_CALL(function, ...) RETURN_IF_ERROR(api->Check(api->function(__VA_ARGS__), #function))

namespace acceld::bench {
namespace {

using backend::cuda::Api;

constexpr int kSide = 8192;
constexpr uint32_t kBlock = 256;
constexpr uint32_t kRunsAtOnce = 64;

// The backend sets up a context and its memory. What is timed goes straight to the vendor's API,
// on the default stream.
struct Native {
  absl::Status Open(const Setup& setup) {
    ASSIGN_OR_RETURN(api, Api::Get());
    ASSIGN_OR_RETURN(driver, backend::CreateDriver(setup.device.backend(), backend::Options({})));
    ASSIGN_OR_RETURN(const uint32_t index, IndexOf(setup.device));
    ASSIGN_OR_RETURN(device, driver->Open(index));
    return absl::OkStatus();
  }

  absl::Status Copy(CUdeviceptr target, CUdeviceptr source, size_t size) const {
    API_CALL(cuMemcpyAsync, target, source, size, nullptr);
    API_CALL(cuStreamSynchronize, nullptr);
    return absl::OkStatus();
  }

  absl::StatusOr<CUdeviceptr> Upload(std::string_view bytes) {
    ASSIGN_OR_RETURN(auto buffer, device->Allocate(bytes.size(), v1::MEMORY_TYPE_DEVICE_LOCAL));
    const CUdeviceptr address = buffers.emplace_back(std::move(buffer))->properties().address;
    RETURN_IF_ERROR(Copy(address, reinterpret_cast<CUdeviceptr>(bytes.data()), bytes.size()));
    return address;
  }

  absl::Status Download(CUdeviceptr address, std::string& bytes) const {
    return Copy(reinterpret_cast<CUdeviceptr>(bytes.data()), address, bytes.size());
  }

  const Api* api = nullptr;
  std::unique_ptr<backend::Driver> driver;
  std::unique_ptr<backend::Device> device;
  std::vector<std::unique_ptr<backend::Buffer>> buffers;
};

absl::StatusOr<Device> OpenRemote(const Setup& setup) {
  ASSIGN_OR_RETURN(const Session session, Connect(setup.tcp_address));
  ASSIGN_OR_RETURN(const Device device, session.OpenDevice(setup.device.name()));
  RETURN_IF_ERROR(AwaitWarmWorker(setup));
  return device;
}

struct FloatFormat {
  size_t size() const { return SizeOf(format); }
  uint32_t sign() const { return 1U << (8 * size() - 1); }
  int bias() const { return static_cast<int>(sign() >> (fraction_bits + 1)) - 1; }

  // From 0.5 to 1, of either sign. A GPU draws less power on regular data, and so runs faster.
  std::string RandomMatrix(uint32_t seed) const {
    std::mt19937 random(seed);
    std::string matrix(size() * kSide * kSide, '\0');
    for (size_t at = 0; at < matrix.size(); at += size()) {
      const uint32_t bits =
          (random() & (sign() | ((1U << fraction_bits) - 1))) | (bias() - 1) << fraction_bits;
      std::memcpy(&matrix[at], &bits, size());
    }
    return matrix;
  }

  double At(std::string_view matrix, size_t row, size_t column) const {
    uint32_t bits = 0;
    std::memcpy(&bits, &matrix[(row * kSide + column) * size()], size());
    const double magnitude =
        std::ldexp(bits % (1U << fraction_bits) + (1U << fraction_bits),
                   static_cast<int>(bits % sign() >> fraction_bits) - bias() - fraction_bits);
    return (bits & sign()) != 0 ? -magnitude : magnitude;
  }

  v1::NumberFormat format;
  cudaDataType native;
  int fraction_bits;
};

FloatFormat FormatOf(Precision precision) {
  if (precision == Precision::kF16) return {v1::NUMBER_FORMAT_F16, CUDA_R_16F, 10};
  if (precision == Precision::kBf16) return {v1::NUMBER_FORMAT_BF16, CUDA_R_16BF, 7};
  return {v1::NUMBER_FORMAT_F32, CUDA_R_32F, 23};
}

struct Product {
  FloatFormat numbers;
  bool tf32;
  // A GPU at its power limit changes speed in cycles of about a second, so a repetition is as long.
  int count = numbers.size() == 2 ? 640 : tf32 ? 320 : 48;
  std::string a = numbers.RandomMatrix(1);
  std::string b = numbers.RandomMatrix(2);
  std::string c = std::string(a.size(), '\0');
};

absl::StatusOr<Samples> MultiplyRemotely(const Setup& setup, Product& product) {
  ASSIGN_OR_RETURN(const Device device, OpenRemote(setup));
  ASSIGN_OR_RETURN(const Buffer a, device.Upload(product.a));
  ASSIGN_OR_RETURN(const Buffer b, device.Upload(product.b));
  ASSIGN_OR_RETURN(const Buffer c, device.Upload(product.c));
  const Gemm gemm{{a}, {b}, {c}, kSide, kSide, kSide, 1, product.numbers.format, {}, product.tf32};
  ASSIGN_OR_RETURN(Samples samples, Repeat(setup, [&] {
                     for (int i = 0; i < product.count; ++i) device.queue().Multiply(gemm);
                     return device.Synchronize();
                   }));
  RETURN_IF_ERROR(c.Read(product.c.data(), product.c.size()));
  return samples;
}

absl::StatusOr<Samples> MultiplyNatively(const Setup& setup, Product& product) {
  Native native;
  RETURN_IF_ERROR(native.Open(setup));
  ASSIGN_OR_RETURN(const auto library,
                   backend::cuda::OpenToolkitLibrary("cublas", native.api->version / 1000));
  decltype(&cublasCreate) create = nullptr;
  decltype(&cublasDestroy) destroy = nullptr;
  // cublasGemmEx, which the header overloads.
  cublasStatus_t (*multiply)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                             const void*, CUdeviceptr, cudaDataType, int, CUdeviceptr, cudaDataType,
                             int, const void*, CUdeviceptr, cudaDataType, int, cublasComputeType_t,
                             cublasGemmAlgo_t) = nullptr;
  RETURN_IF_ERROR(library.Bind("cublasCreate_v2", create));
  RETURN_IF_ERROR(library.Bind("cublasDestroy_v2", destroy));
  RETURN_IF_ERROR(library.Bind("cublasGemmEx", multiply));
  ASSIGN_OR_RETURN(const CUdeviceptr a, native.Upload(product.a));
  ASSIGN_OR_RETURN(const CUdeviceptr b, native.Upload(product.b));
  ASSIGN_OR_RETURN(const CUdeviceptr c, native.Upload(product.c));
  cublasHandle_t handle = nullptr;
  if (create(&handle) != CUBLAS_STATUS_SUCCESS) return Internal("cublasCreate failed");
  const float one = 1;
  const float zero = 0;
  const cudaDataType type = product.numbers.native;
  const auto compute = product.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  auto samples = Repeat(setup, [&] {
    for (int i = 0; i < product.count; ++i) {
      if (multiply(handle, CUBLAS_OP_N, CUBLAS_OP_N, kSide, kSide, kSide, &one, b, type, kSide, a,
                   type, kSide, &zero, c, type, kSide, compute,
                   CUBLAS_GEMM_DEFAULT) != CUBLAS_STATUS_SUCCESS) {
        return Internal("cublasGemmEx failed");
      }
    }
    return native.api->Check(native.api->cuStreamSynchronize(nullptr), "cuStreamSynchronize");
  });
  destroy(handle);
  RETURN_IF_ERROR(native.Download(c, product.c));
  return samples;
}

v1::ProgramSource CountingKernel() {
  v1::ProgramSource source;
  source.set_name("count.cu");
  source.set_format(v1::KERNEL_FORMAT_CUDA);
  source.set_code(
      "__global__ void count(uint4* x) { uint4& v = x[blockIdx.x * blockDim.x + threadIdx.x];"
      "  v = {v.x + 1, v.y + 1, v.z + 1, v.w + 1}; }");
  return source;
}

uint32_t GridFor(const std::string& counters) {
  return counters.size() / (kBlock * 4 * sizeof(uint32_t));
}

// Each side queues kRunsAtOnce runs at a time, and gives the microseconds of every run.
absl::StatusOr<Samples> TimeRemotely(const Setup& setup, std::string& counters) {
  ASSIGN_OR_RETURN(const Device device, OpenRemote(setup));
  ASSIGN_OR_RETURN(const Program program, device.Load(CountingKernel()));
  ASSIGN_OR_RETURN(const Kernel kernel, program.GetKernel());
  ASSIGN_OR_RETURN(const Buffer buffer, device.Upload(counters));
  Samples samples;
  const auto run = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const auto times,
                     device.Benchmark(kernel, {GridFor(counters), kBlock}, {buffer},
                                      {.warmup_runs = 0, .runs = kRunsAtOnce}));
    for (const int64_t nanos : times.run_nanos())
      samples.push_back(static_cast<double>(nanos) / 1000);
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(Repeat(setup, run).status());
  RETURN_IF_ERROR(buffer.Read(counters.data(), counters.size()));
  return samples;
}

absl::StatusOr<Samples> TimeNatively(const Setup& setup, std::string& counters) {
  Native native;
  RETURN_IF_ERROR(native.Open(setup));
  const Api* api = native.api;
  ASSIGN_OR_RETURN(const auto binary, native.device->Compile(CountingKernel(), *native.driver));
  ASSIGN_OR_RETURN(CUdeviceptr buffer, native.Upload(counters));
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  API_CALL(cuModuleLoadDataEx, &module, binary.code.data(), 0, nullptr, nullptr);
  API_CALL(cuModuleEnumerateFunctions, &kernel, 1, module);
  std::vector<std::array<CUevent, 2>> events(kRunsAtOnce);
  for (auto& pair : events) {
    for (CUevent& event : pair) API_CALL(cuEventCreate, &event, CU_EVENT_DEFAULT);
  }
  Samples samples;
  void* argument = &buffer;
  const auto run = [&]() -> absl::Status {
    for (const auto& [start, end] : events) {
      API_CALL(cuEventRecord, start, nullptr);
      API_CALL(cuLaunchKernel, kernel, GridFor(counters), 1, 1, kBlock, 1, 1, 0, nullptr, &argument,
               nullptr);
      API_CALL(cuEventRecord, end, nullptr);
    }
    API_CALL(cuStreamSynchronize, nullptr);
    for (const auto& [start, end] : events) {
      float milliseconds = 0;
      API_CALL(cuEventElapsedTime, &milliseconds, start, end);
      samples.push_back(1000.0 * milliseconds);
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(Repeat(setup, run).status());
  RETURN_IF_ERROR(native.Download(buffer, counters));
  return samples;
}

}  // namespace

absl::StatusOr<Samples> MatrixProduct(const Setup& setup, Precision precision) {
  Product product{FormatOf(precision), precision == Precision::kTf32};
  ASSIGN_OR_RETURN(Samples seconds, setup.side == Side::kAcceld ? MultiplyRemotely(setup, product)
                                                                : MultiplyNatively(setup, product));
  const FloatFormat& numbers = product.numbers;
  for (size_t row = 0; row < kSide; row += 127) {
    const size_t column = kSide - 1 - row;
    double sum = 0;
    for (size_t i = 0; i < kSide; ++i)
      sum += numbers.At(product.a, row, i) * numbers.At(product.b, i, column);
    if (std::abs(numbers.At(product.c, row, column) - sum) > 0.2 + std::abs(sum) / 128) {
      return Internal("the product is wrong in row ", row);
    }
  }
  return Times(std::move(seconds), 1000.0 / product.count);
}

absl::StatusOr<Samples> KernelTime(const Setup& setup, int mebibytes) {
  std::string counters(mebibytes * kMiB, '\0');
  ASSIGN_OR_RETURN(Samples samples, setup.side == Side::kAcceld ? TimeRemotely(setup, counters)
                                                                : TimeNatively(setup, counters));
  for (size_t at = 0; at < counters.size(); at += sizeof(uint32_t)) {
    if (ReadAt<uint32_t>(counters, at) != samples.size())
      return Internal("a run is missing at byte ", at);
  }
  return samples;
}

}  // namespace acceld::bench
