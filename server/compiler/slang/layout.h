// Finds a Slang kernel's arguments, and where one target wants each of them.
#pragma once

#include <slang.h>

#include <map>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "server/compiler/slang/api.h"
#include "server/compiler/slang/module.pb.h"

namespace acceld::compile::slang {

// All but its code. The globals in `left_out` are no arguments.
absl::StatusOr<Kernel> LayOut(const Api& api, SlangReflection* program,
                              SlangReflectionEntryPoint* entry, v1::KernelFormat target,
                              const std::set<std::string>& left_out);

// The globals that are textures, samplers or arrays of resources, by name.
std::map<std::string, SlangReflectionVariableLayout*> OpaqueGlobals(const Api& api,
                                                                    SlangReflection* program);

}  // namespace acceld::compile::slang
