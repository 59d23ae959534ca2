// The compilers of HIP C++ that this host has. Thread-safe.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "backends/cpp_kernels/typed_compile.h"
#include "backends/host_needs.h"
#include "backends/options.h"

namespace acceld::backend::rocm {

class Compilers {
 public:
  // Reads `hipcc`.
  explicit Compilers(Options& options);

  // The error says why there is no compiler at all.
  absl::StatusOr<std::string> Identity() const;
  void AddNeeds(HostNeeds& needs) const;

  // For the compiler process. `target` is such as "gfx90a" or "gfx942:sramecc+:xnack-".
  absl::StatusOr<TypedBinary> Compile(const v1::ProgramSource& source,
                                      std::string_view target) const;

 private:
  absl::StatusOr<std::string> FindHipcc() const;

  std::string hipcc_;
};

}  // namespace acceld::backend::rocm
