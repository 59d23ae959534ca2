// NVIDIA's Multi-Process Service (MPS). Its clients share one context on the GPU, so a fault in one
// ends the work of them all. Workers therefore never become its clients.
#pragma once

#include <optional>
#include <string>

namespace acceld::backend::cuda {

// The driver goes on without MPS when this folder does not exist, and nobody can create it.
inline constexpr const char* kBypassMps = "CUDA_MPS_PIPE_DIRECTORY=/proc/no-mps";

// For a probe: what to tell the operator, if MPS is running.
std::optional<std::string> WarnOfMps();

}  // namespace acceld::backend::cuda
