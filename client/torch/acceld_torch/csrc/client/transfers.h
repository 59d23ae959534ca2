// Copies between the CPU and a device, and between devices. Thread-safe.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Scalar.h>

#include <string>
#include <string_view>

#include "client/remote.h"

namespace acceld_torch {

// One of the two is on acceld. The CPU's tensor is no longer needed when it returns.
void Copy(const at::Tensor& target, const at::Tensor& source);
c10::Scalar ReadScalar(const at::Tensor& tensor);

// A new tensor of uint8.
at::Tensor UploadBytes(Remote& remote, std::string_view bytes, int64_t capacity = 0);
// What the worker has written there after its length, as far as it fitted. `length` gets that.
std::string ReadWithLength(const at::Tensor& bytes, uint64_t& length);

// Frees the buffers that uploads pass through.
void ForgetStaging(Remote& remote);

}  // namespace acceld_torch
