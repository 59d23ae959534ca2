// Asks the driver for the arguments of a kernel that it built with -cl-kernel-arg-info.
#pragma once

#include "absl/functional/function_ref.h"
#include "acceld/v1/program.pb.h"
#include "backends/opencl/api.h"
#include "base/extent.h"

namespace acceld::backend::opencl {

// The size of a struct or a typedef, by its name in the source.
using Measure = absl::FunctionRef<absl::StatusOr<uint32_t>(const std::string& type)>;

// Also the workgroup size, if the kernel fixes it.
absl::Status DescribeSignature(const Context& context, cl_kernel handle, Measure measure,
                               v1::Kernel& kernel);
// Zeros unless the kernel fixes it.
Extent FixedBlock(const Context& context, cl_kernel handle);

}  // namespace acceld::backend::opencl
