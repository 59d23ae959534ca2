// Translates Slang to a target's code. For one thread at a time.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "server/compiler/slang/module.pb.h"

namespace acceld::compile::slang {

// Its version. Fails where its library is missing.
absl::StatusOr<std::string> CompilerIdentity();

// Each kernel apart, as a backend takes it. `log` gets the warnings.
absl::StatusOr<Module> CompileModule(const v1::ProgramSource& source, v1::KernelFormat target,
                                     std::string& log);

// Slang's own code, unchanged.
absl::StatusOr<v1::CompileResponse> Translate(const v1::CompileRequest& request);

}  // namespace acceld::compile::slang
