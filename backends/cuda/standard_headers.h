// Stands in for the C headers that code which was written for nvcc includes, and NVRTC lacks.
#pragma once

#include <map>
#include <string>

namespace acceld::backend::cuda {

// Their text, by name: "stdint.h" and "cstdint" alike.
std::map<std::string, std::string> StandardHeaders();

}  // namespace acceld::backend::cuda
