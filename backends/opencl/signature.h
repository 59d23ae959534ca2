// Asks the driver for the arguments of a kernel that it built with -cl-kernel-arg-info.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/opencl/api.h"
#include "base/api/extent.h"

namespace acceld::backend::opencl {

struct TypeFacts {
  uint32_t size = 0;
  // Of a number or a vector.
  v1::NumberFormat format = v1::NUMBER_FORMAT_UNSPECIFIED;
};

// Asks the compiler about a struct or a typedef, by its name in the source.
using Inspect = absl::FunctionRef<absl::StatusOr<TypeFacts>(std::string_view type)>;

// Also the workgroup size, if the kernel fixes it.
absl::Status DescribeSignature(const Context& context, cl_kernel handle, Inspect inspect,
                               v1::Kernel& kernel);
// Zeros unless the kernel fixes it.
Extent FixedBlock(const Context& context, cl_kernel handle);

}  // namespace acceld::backend::opencl
