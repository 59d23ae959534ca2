// Matrix products on the CPU. Each is cut into tiles, which the device's own threads give to the
// BLAS, so a session has no more threads than its pool. Thread-safe.
#pragma once

#include "absl/status/statusor.h"
#include "backends/cpu/blas.h"
#include "backends/cpu/thread_pool.h"
#include "backends/features.h"
#include "backends/host/task_queue.h"

namespace acceld::backend::cpu {

// `pool` outlives the task.
absl::StatusOr<host::Task> PrepareGemm(const Gemm& gemm, const Blas& blas, ThreadPool& pool);

}  // namespace acceld::backend::cpu
