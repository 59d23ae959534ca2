// What the daemon checks of a program before a worker gets it. Thread-safe.
#pragma once

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"

namespace acceld::core {

// A copy with a name that is fit for messages.
absl::StatusOr<v1::ProgramSource> CheckSource(const v1::ProgramSource& source);

}  // namespace acceld::core
