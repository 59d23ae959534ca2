// Reads the kernels and constants of a WGSL module, of which WebGPU tells nothing. Needs no device.
// Thread-safe.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"

namespace acceld::backend::wgsl {

struct WgslModule {
  v1::Program program;
  // The same kernels, in which a binding is read-only only if it is declared so.
  v1::Program declared;
  // The values that the source gives its `override` declarations, as a pipeline takes them.
  std::map<std::string, double> overrides;
};

// A compiler has accepted `text`.
absl::StatusOr<WgslModule> ReflectWgsl(const v1::ProgramSource& source, std::string_view text);

}  // namespace acceld::backend::wgsl
