#include "server/core/process/variables.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "absl/base/no_destructor.h"
#include "server/core/process/libstdcxx.h"

namespace acceld::worker {
namespace {

constexpr auto kPassedPrefixes = std::to_array<std::string_view>({"PATH=",
                                                                  "LD_LIBRARY_PATH=",
                                                                  "XDG_DATA_DIRS=",
                                                                  "ACCELD_CC=",
                                                                  "ACCELD_POLLING=",
                                                                  "CUDA_",
                                                                  "CUBLAS_",
                                                                  "NVIDIA_",
                                                                  "VK_",
                                                                  "__EGL_",
                                                                  "__GL_",
                                                                  "MESA_",
                                                                  "LP_",
                                                                  "GALLIUM_",
                                                                  "EGL_",
                                                                  "OCL_",
                                                                  "POCL_",
                                                                  "ZE_",
                                                                  "HIP_",
                                                                  "HSA_",
                                                                  "ROCR_",
                                                                  "TPU_",
                                                                  "LIBTPU_",
                                                                  "NEURON_",
                                                                  "XLA_FLAGS=",
                                                                  "ACCELD_RUNTIME_PATH=",
                                                                  "ASAN_OPTIONS=",
                                                                  "TSAN_OPTIONS=",
                                                                  "UBSAN_OPTIONS="});

}  // namespace

std::vector<std::string> WorkerVariables(bool sandboxed, const std::vector<std::string>& own) {
  std::vector<std::string> variables = own;
  static const absl::NoDestructor<std::string> newer(NewerLibstdcxx());
  if (!newer->empty()) variables.push_back("LD_PRELOAD=" + *newer);
  // A driver's own cache would carry one tenant's code to another, and NVIDIA's overlooks a change
  // in an included file. The first of two values counts.
  variables.emplace_back("CUDA_CACHE_DISABLE=1");
  // Or OpenBLAS would start a thread for each core as it loads. The CPU backend brings its own.
  variables.emplace_back("OPENBLAS_NUM_THREADS=1");
  if (sandboxed) {
    variables.insert(variables.end(), {"MESA_SHADER_CACHE_DISABLE=true", "__GL_SHADER_DISK_CACHE=0",
                                       "NEO_CACHE_PERSISTENT=0", "AMD_COMGR_CACHE=0"});
  }
  for (char* const* next = environ; *next != nullptr; ++next) {
    const std::string_view variable = *next;
    const std::string_view name = variable.substr(0, variable.find('=') + 1);
    if (std::ranges::any_of(own, [&](const std::string& set) { return set.starts_with(name); }))
      continue;
    const auto begins_it = [&](std::string_view prefix) { return variable.starts_with(prefix); };
    if (!sandboxed || std::ranges::any_of(kPassedPrefixes, begins_it))
      variables.emplace_back(variable);
  }
  // PoCL's default method miscompiles some loops that have barriers.
  variables.emplace_back("POCL_WORK_GROUP_METHOD=cbs");
  return variables;
}

}  // namespace acceld::worker
