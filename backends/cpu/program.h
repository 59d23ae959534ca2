// A compiled C program, loaded into this process.
#pragma once

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "backends/cpu/thread_pool.h"

namespace acceld::backend::cpu {

// `library` comes from CompileC. Its kernels run on `pool`, which outlives it.
absl::StatusOr<std::unique_ptr<Program>> LoadLibrary(std::string_view name,
                                                     std::string_view library, ThreadPool& pool);

}  // namespace acceld::backend::cpu
