// AMD's target ids, such as "gfx942:sramecc+:xnack-", alone or after a triple. Thread-safe.
#pragma once

#include <string_view>

namespace acceld::backend::rocm {

// "gfx942:xnack-", of "amdgcn-amd-amdhsa--gfx942:xnack-". Empty if it names no AMD GPU.
std::string_view TargetIdOf(std::string_view target);
// "gfx942", of the same.
std::string_view ProcessorOf(std::string_view target);

// How well code for the target `code` suits `device`: 0 if it cannot run there, and otherwise more
// the more specific it is. A mode that either leaves out suits both settings.
int FitOf(std::string_view code, std::string_view device);

}  // namespace acceld::backend::rocm
