// An entry point's arguments: as clients give them, and where one target wants them.
#pragma once

#include "absl/status/statusor.h"
#include "server/compiler/slang/api.h"
#include "server/compiler/slang/module.pb.h"

namespace acceld::compile::slang {

// All but the code. `has_slots` is for a shader's target.
absl::StatusOr<Kernel> LayOut(const Api& api, SlangReflection* program,
                              SlangReflectionEntryPoint* entry, bool has_slots);

}  // namespace acceld::compile::slang
