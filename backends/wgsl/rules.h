// What WebGPU asks of sources and launches, where the backend interface is more lenient.
// Thread-safe.
#pragma once

#include <cstddef>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"

namespace acceld::backend::wgsl {

// WGSL has no preprocessor, so a define becomes a constant.
absl::StatusOr<Binary> ApplyDefines(const v1::ProgramSource& source);
absl::Status CheckIsText(std::string_view name, std::string_view code);
// The kernel that a host::WordStager needs.
v1::ProgramSource MoverSource();

// In these two, `declared` is the launch's kernel with the accesses that its source declares.
// Whether a level of an image is used in only one way.
absl::Status CheckImages(const v1::Kernel& declared, const Dispatch& dispatch);
// Within one launch a buffer may be declared written, or only read, but not both. This is whether
// the binding at `index`, or after the last the indirect grid, is such a read.
bool ReadsWrittenBuffer(const v1::Kernel& declared, const Dispatch& dispatch, size_t index);

}  // namespace acceld::backend::wgsl
