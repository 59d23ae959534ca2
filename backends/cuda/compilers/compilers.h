// The compilers of CUDA C++ that this host has, and the choice among them for each device.
// Thread-safe.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"
#include "backends/cuda/compilers/nvcc.h"
#include "backends/cuda/compilers/nvrtc.h"
#include "backends/cuda/compilers/target.h"
#include "backends/host_needs.h"
#include "backends/options.h"

namespace acceld::backend::cuda {

class Compilers {
 public:
  // Reads `nvcc` and `host_compiler`.
  explicit Compilers(Options& options);

  // For a probe. It runs nvcc.
  struct Report {
    bool compiles = false;
    // Why an installed compiler is not used, or why there is none.
    std::vector<std::string> warnings;
  };
  Report Describe(const CompileTarget& target);
  void AddNeeds(HostNeeds& needs) const;

  // For a worker, which can start no program.
  std::string Identity(const CompileTarget& target);
  std::vector<std::string> IncludeFolders(const CompileTarget& target);
  static absl::StatusOr<Binary> Compile(const CompileTarget& target,
                                        const v1::ProgramSource& source, OfflineCompiler& offline);

  // For the compiler process, where that ends up.
  absl::StatusOr<Binary> CompileOffline(std::string_view target, v1::ProgramSource source);

 private:
  std::vector<std::string> NvccPrograms() const;
  absl::StatusOr<Nvcc> ChooseNvcc(const CompileTarget& target) const;
  absl::StatusOr<Nvrtc> ChooseNvrtc(const CompileTarget& target);

  std::string nvcc_;
  std::string host_compiler_;
  absl::Mutex mutex_;
  // By target. A library stays loaded, so the choice holds for the process's life.
  std::map<std::string, absl::StatusOr<Nvrtc>> nvrtc_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace acceld::backend::cuda
