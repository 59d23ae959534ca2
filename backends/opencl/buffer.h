// A buffer of an OpenCL device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>

#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "backends/handle.h"
#include "backends/opencl/api.h"

namespace acceld::backend::opencl {

class ClBuffer final : public Buffer {
 public:
  ClBuffer(const Api& api, cl_mem memory, uint64_t size)
      : Buffer({.size = size}), api_(api), memory_(Own(memory, api.clReleaseMemObject)) {}

  static cl_mem Of(const Buffer* buffer) {
    return static_cast<const ClBuffer*>(buffer)->memory_.get();
  }

  // A kernel takes no offset, but a sub-buffer that begins there. Null for an empty range.
  static absl::StatusOr<cl_mem> From(const Range& range) {
    if (range.size == 0) return nullptr;
    if (range.offset == 0) return Of(range.buffer);
    return static_cast<const ClBuffer*>(range.buffer)->Part(range.offset, range.size);
  }

  // Between launches only: setting an argument does not retain it.
  static void ForgetSomeParts(const Buffer* buffer) {
    constexpr size_t kMaxParts = 256;
    auto& parts = static_cast<const ClBuffer*>(buffer)->parts_;
    if (parts.size() > kMaxParts) parts.clear();
  }

 private:
  absl::StatusOr<cl_mem> Part(uint64_t offset, uint64_t size) const {
    Owned<cl_mem>& part = parts_[{offset, size}];
    cl_int result = CL_SUCCESS;
    if (part == nullptr) {
      const cl_buffer_region region{offset, size};
      part = Own(
          api_.clCreateSubBuffer(memory_.get(), 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &result),
          api_.clReleaseMemObject);
    }
    if (result != CL_SUCCESS) return Check(result, "clCreateSubBuffer");
    return part.get();
  }

  const Api& api_;
  const Owned<cl_mem> memory_;
  mutable std::map<std::pair<uint64_t, uint64_t>, Owned<cl_mem>> parts_;
};

}  // namespace acceld::backend::opencl
