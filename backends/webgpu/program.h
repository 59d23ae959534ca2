// A WGSL module in a browser.
#pragma once

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "backends/attached/connection.h"
#include "backends/backend.h"

namespace acceld::backend::webgpu {

absl::StatusOr<std::unique_ptr<Program>> LoadWgsl(attached::Connection& connection,
                                                  const v1::ProgramSource& source,
                                                  std::string_view text);

}  // namespace acceld::backend::webgpu
