// ONNX models as programs. A launch waits for its queue's earlier work and then runs on the main
// thread, so that an error in it fails only that operation.
#pragma once

#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"
#include "backends/onnx/provider.h"
#include "server/compiler/builder.h"
#include "server/worker/runtime/models/tensor_cache.h"
#include "server/worker/runtime/workspace.h"

namespace acceld::worker {

// Whether this host has ONNX Runtime for the devices of a driver that has listed them.
bool RunsModels(const backend::Driver& driver);

class Models {
 public:
  Models(backend::Device& device, Workspace& workspace)
      : device_(device), tensors_(workspace, dynamic_cast<backend::onnx::ModelMemory*>(&device)) {}

  // For the thread that loads.
  absl::StatusOr<std::unique_ptr<backend::Program>> Load(compile::Builder& builder,
                                                         const v1::ProgramSource& source);
  // For the main thread.
  void Trim() { tensors_.Trim(); }

 private:
  backend::Device& device_;
  TensorCache tensors_;
  std::optional<absl::Status> started_;
};

}  // namespace acceld::worker
