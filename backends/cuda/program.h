// A loaded CUDA module.
#pragma once

#include "backends/backend.h"
#include "backends/cuda/api.h"

namespace acceld::backend::cuda {

class CudaProgram final : public Program {
 public:
  static absl::StatusOr<std::unique_ptr<Program>> Load(const Context& context,
                                                       const v1::ProgramSource& source,
                                                       const Binary& binary);
  CudaProgram(const Context& context, CUmodule module) : context_(context), module_(module) {}
  ~CudaProgram() override;

  CUfunction function(uint32_t kernel) const { return functions_[kernel]; }

 private:
  absl::Status Reflect(const v1::ProgramSource& source, const Binary& binary);

  const Context& context_;
  CUmodule module_;
  std::vector<CUfunction> functions_;
};

}  // namespace acceld::backend::cuda
