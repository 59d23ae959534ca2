// Finds the files of this host that compiling a source may read, so that the compile cache can tell
// when one has changed.
//
// Neither NVRTC nor an OpenCL driver lists what it has included. So this follows every include,
// whatever condition it is under, into every folder where it could be found. That takes in more
// files than the compiler reads, and also notices a new file that hides an old one. Thread-safe.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "acceld/v1/program.pb.h"

namespace acceld::compile {

// A hash of their paths and contents. Nothing if they cannot all be found, as where a macro gives
// a file's name. `compiler_folders` is called only if the source names a file.
std::optional<std::string> HashHostFiles(
    const v1::ProgramSource& source,
    absl::FunctionRef<std::vector<std::string>()> compiler_folders);

}  // namespace acceld::compile
