// Calls one operator, and puts its results where the client expects them. For the worker's main
// thread.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "common/encoding.h"
#include "worker/decoder.h"
#include "worker/operators.h"
#include "worker/placement.h"
#include "worker/workspace.h"

namespace acceld_torch::worker {

struct Call {
  // Takes its arguments, and the parts of the two flags for gradients.
  static Call Read(Reader& in, Decoder& decoder, const Operator& op, uint8_t flags);

  const Operator& op;
  uint8_t flags;
  torch::jit::Stack stack;
  // With kDifferentiated: whether each of the arguments' defined tensors requires a gradient.
  std::vector<bool> requires_grad;
  // With kGradients: one for each result, which may be undefined.
  std::vector<at::Tensor> result_gradients;
};

class Caller {
 public:
  explicit Caller(Workspace& workspace) : workspace_(workspace) {}

  // `places` has one for each tensor of the results that are not arguments, in order. Where one is
  // undefined, the result stays in the workspace, and takes that place in the list.
  void Run(Call& call, std::vector<at::Tensor>& places);
  // Runs it on copies of what it would change. Writes the layout that each of those tensors then
  // has, and the results that are not arguments.
  void DryRun(Call& call, Writer& out);

 private:
  // Of the calls that have much the same tensors, and of those that have the very same sizes.
  struct Keys {
    size_t similar;
    size_t same;
  };

  static Keys KeysOf(const Call& call);
  const Placement::Order* OrderFor(Keys keys) const;
  void Remember(Keys keys, const Placement::Order& order);
  std::vector<at::Tensor> Invoke(Call& call, Placement& placement);

  Workspace& workspace_;
  std::unordered_map<size_t, Placement::Order> orders_;
};

}  // namespace acceld_torch::worker
