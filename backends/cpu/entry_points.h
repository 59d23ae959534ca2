// Finds the kernels in C source, and writes the C that calls them and describes their parameters.
// The C compiler works out sizes and offsets, so any type can be a parameter. Thread-safe.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace acceld::backend::cpu {

struct EntryPoints {
  std::string code;
  // What ACCELD_KERNEL must stand for. A static kernel is inlined, and may have a name that libc
  // has.
  std::string_view marker = "static";
};

// `preprocessed` has had its comments and macros expanded, all but ACCELD_KERNEL. The result,
// appended to the source, defines `acceld_kernels`. An error reads like a compiler's.
absl::StatusOr<EntryPoints> GenerateEntryPoints(std::string_view preprocessed);

}  // namespace acceld::backend::cpu
