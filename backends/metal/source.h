// Metal compiles one string, and reads no files. Thread-safe.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"

namespace acceld::backend::metal {

// The source after its defines, and with its own headers in place of their #includes.
absl::StatusOr<std::string> JoinSource(const v1::ProgramSource& source);

}  // namespace acceld::backend::metal
