// Compiles OpenCL C to SPIR-V with clang and llvm-spirv, for Level Zero has no compiler of its
// own. Needs no device. Thread-safe.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"

namespace acceld::backend::level_zero {

struct Compiler {
  // The newest pair on PATH that is of one version of LLVM.
  static std::optional<Compiler> Find();

  absl::StatusOr<std::string> Identity() const;
  absl::StatusOr<Binary> Compile(const v1::ProgramSource& source) const;

  std::string clang;
  std::string translator;
};

}  // namespace acceld::backend::level_zero
