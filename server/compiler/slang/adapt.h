// Edits the code that Slang writes into what a backend takes.
#pragma once

#include "absl/status/status.h"
#include "acceld/v1/device.pb.h"
#include "server/compiler/slang/module.pb.h"

namespace acceld::compile::slang {

absl::Status Adapt(v1::KernelFormat target, Kernel& kernel);

}  // namespace acceld::compile::slang
