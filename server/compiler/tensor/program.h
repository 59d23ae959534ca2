// Tensor programs on one device. For the thread that loads.
#pragma once

#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"
#include "server/compiler/builder.h"
#include "server/compiler/tensor/emit/dialect.h"

namespace acceld::compile::tensor {

bool RunsTensors(const v1::Device& device);

struct CompiledKernel;

// Keeps the kernels that it has compiled, and their best launch shapes, for later programs.
class Loader {
 public:
  absl::StatusOr<std::unique_ptr<backend::Program>> Load(Builder& builder,
                                                         const v1::ProgramSource& source);

 private:
  absl::StatusOr<std::shared_ptr<CompiledKernel>> KernelFor(Builder& builder,
                                                            const v1::ProgramSource& source);

  // Made for the first program. Programs refer to it.
  std::unique_ptr<Dialect> dialect_;
  // By the SHA-256 of their text.
  absl::flat_hash_map<std::string, std::shared_ptr<CompiledKernel>> kernels_;
};

}  // namespace acceld::compile::tensor
