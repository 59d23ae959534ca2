// Small runs of bytes, to and from tensors of uint8.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "common/encoding.h"

namespace acceld_torch::worker {

// To read, for as long as `bytes` lasts.
inline at::Tensor HostView(std::string_view bytes) {
  return at::from_blob(const_cast<char*>(bytes.data()), {static_cast<int64_t>(bytes.size())},
                       c10::kByte);
}

// It waits for the device.
inline std::string Download(const at::Tensor& bytes) {
  const at::Tensor here = bytes.cpu();
  return {static_cast<const char*>(here.const_data_ptr()), here.nbytes()};
}

// It writes as much as fits, without waiting. The driver stages pageable memory before it returns.
inline void UploadWithLength(std::string_view bytes, const at::Tensor& target) {
  Writer out;
  out.Fixed<uint64_t>(bytes.size());
  out.bytes() += bytes;
  const at::Tensor source = HostView(std::string_view(out.bytes()).substr(0, target.numel()));
  target.narrow(0, 0, source.numel()).copy_(source, /*non_blocking=*/true);
}

}  // namespace acceld_torch::worker
