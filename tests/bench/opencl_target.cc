// Plain OpenCL, on one in-order queue without profiling. Only its set-up borrows from the backend.
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "backends/handle.h"
#include "backends/opencl/api.h"
#include "backends/opencl/devices.h"
#include "backends/opencl/program.h"
#include "base/status_macros.h"
#include "tests/bench/setup.h"
#include "tests/bench/target.h"

namespace acceld::bench {
namespace {

namespace cl = backend::opencl;

class NativeOpenCl final : public BenchmarkTarget {
 public:
  explicit NativeOpenCl(cl::Context context) : context_(std::move(context)), api_(context_.api) {}

  absl::Status Start(const Setup& setup) {
    cl_int result = CL_SUCCESS;
    queue_ =
        backend::Own(api_.clCreateCommandQueue(context_.handle.get(), context_.device, 0, &result),
                     api_.clReleaseCommandQueue);
    RETURN_IF_ERROR(cl::Check(result, "clCreateCommandQueue"));
    ASSIGN_OR_RETURN(program_, cl::ClProgram::Load(context_, {}, {.code = setup.binary}));
    uint32_t zero = 0;
    ASSIGN_OR_RETURN(counter_, Allocate(sizeof(zero), CL_MEM_COPY_HOST_PTR, &zero));
    cl_mem argument = counter_.get();
    return cl::Check(
        api_.clSetKernelArg(kernel(), 0, sizeof(cl_mem), static_cast<const void*>(&argument)),
        "clSetKernelArg");
  }

  absl::Status Launch(int count) override {
    const size_t one = 1;
    for (int i = 0; i < count; ++i) {
      RETURN_IF_ERROR(cl::Check(api_.clEnqueueNDRangeKernel(queue_.get(), kernel(), 1, nullptr,
                                                            &one, &one, 0, nullptr, nullptr),
                                "clEnqueueNDRangeKernel"));
    }
    return cl::Check(api_.clFinish(queue_.get()), "clFinish");
  }

  absl::StatusOr<uint32_t> ReadCounter() override {
    uint32_t value = 0;
    RETURN_IF_ERROR(Read(counter_.get(), {reinterpret_cast<char*>(&value), sizeof(value)}));
    return value;
  }

  absl::Status Churn(int count) override {
    for (int i = 0; i < count; ++i) RETURN_IF_ERROR(Allocate(kChurnBytes).status());
    return absl::OkStatus();
  }

  // OpenCL has no graphs.
  absl::Status Record(int count) override {
    recorded_ = count;
    return absl::OkStatus();
  }
  absl::Status Replay(int count) override { return Launch(count * recorded_); }

  absl::Status Reserve(uint64_t bytes) override {
    ASSIGN_OR_RETURN(payload_, Allocate(bytes));
    ASSIGN_OR_RETURN(pinned_, Allocate(bytes, CL_MEM_ALLOC_HOST_PTR));
    cl_int result = CL_SUCCESS;
    mapped_ = {static_cast<char*>(api_.clEnqueueMapBuffer(queue_.get(), pinned_.get(), CL_TRUE,
                                                          CL_MAP_READ | CL_MAP_WRITE, 0, bytes, 0,
                                                          nullptr, nullptr, &result)),
               bytes};
    return cl::Check(result, "clEnqueueMapBuffer");
  }
  absl::Status Upload(std::span<const char> data) override {
    return cl::Check(api_.clEnqueueWriteBuffer(queue_.get(), payload_.get(), CL_TRUE, 0,
                                               data.size(), data.data(), 0, nullptr, nullptr),
                     "clEnqueueWriteBuffer");
  }
  absl::Status Download(std::span<char> data) override { return Read(payload_.get(), data); }

  absl::StatusOr<std::span<char>> Map() override { return mapped_; }
  absl::Status CopyMapped(bool to_device) override {
    return to_device ? Upload(mapped_) : Download(mapped_);
  }

 private:
  cl_kernel kernel() const { return static_cast<const cl::ClProgram&>(*program_).kernel(0); }

  absl::StatusOr<cl::Owned<cl_mem>> Allocate(size_t bytes, cl_mem_flags flags = 0,
                                             void* contents = nullptr) const {
    cl_int result = CL_SUCCESS;
    auto memory =
        backend::Own(api_.clCreateBuffer(context_.handle.get(), flags, bytes, contents, &result),
                     api_.clReleaseMemObject);
    RETURN_IF_ERROR(cl::Check(result, "clCreateBuffer"));
    return memory;
  }

  absl::Status Read(cl_mem memory, std::span<char> data) const {
    return cl::Check(api_.clEnqueueReadBuffer(queue_.get(), memory, CL_TRUE, 0, data.size(),
                                              data.data(), 0, nullptr, nullptr),
                     "clEnqueueReadBuffer");
  }

  const cl::Context context_;
  const cl::Api& api_;
  cl::Owned<cl_command_queue> queue_;
  std::unique_ptr<backend::Program> program_;
  cl::Owned<cl_mem> counter_;
  cl::Owned<cl_mem> payload_;
  cl::Owned<cl_mem> pinned_;
  std::span<char> mapped_;
  int recorded_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<BenchmarkTarget>> OpenClTarget(const Setup& setup) {
  ASSIGN_OR_RETURN(const uint32_t index, IndexOf(setup.device));
  ASSIGN_OR_RETURN(const auto devices, cl::ListDevices());
  ASSIGN_OR_RETURN(cl::Context context, cl::OpenContext(devices.at(index)));
  auto target = std::make_unique<NativeOpenCl>(std::move(context));
  RETURN_IF_ERROR(target->Start(setup));
  return target;
}

}  // namespace acceld::bench
