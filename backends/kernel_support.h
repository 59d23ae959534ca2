// Keeps one kernel that a device cannot run from costing a program its others. Thread-safe.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "acceld/v1/error.pb.h"
#include "acceld/v1/program.pb.h"
#include "base/api/errors.h"
#include "base/text.h"

namespace acceld::backend {

// Calls `prepare` for each kernel that is still supported, with its index. One that it refuses
// becomes unsupported. If that leaves none, the result is the first refusal.
inline absl::Status PrepareKernels(v1::Program& program,
                                   absl::FunctionRef<absl::Status(int, v1::Kernel&)> prepare) {
  absl::Status first;
  bool any_left = false;
  for (int index = 0; index < program.kernels_size(); ++index) {
    v1::Kernel& kernel = *program.mutable_kernels(index);
    if (!kernel.unsupported().empty()) continue;
    absl::Status status = prepare(index, kernel);
    any_left |= status.ok();
    if (status.ok()) continue;
    const v1::ErrorReason reason = ReasonOf(status);
    // These say nothing of the kernel, and neither does a compiler that has crashed.
    if ((reason != v1::ERROR_REASON_UNSUPPORTED && reason != v1::ERROR_REASON_INVALID_ARGUMENT &&
         reason != v1::ERROR_REASON_COMPILE_FAILED) ||
        !DetailOf(status).call().empty()) {
      return status;
    }
    kernel.set_unsupported(Printable(status.message(), 4 * kKiB));
    kernel.clear_bindings();
    kernel.clear_parameters();
    kernel.clear_parameter_bytes();
    first.Update(status);
  }
  return any_left ? absl::OkStatus() : first;
}

}  // namespace acceld::backend
