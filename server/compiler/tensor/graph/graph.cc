#include "server/compiler/tensor/graph/graph.h"

#include <algorithm>
#include <cstddef>
#include <string>

#include "absl/strings/str_cat.h"
#include "base/api/names.h"

namespace acceld::compile::tensor {

Shape Graph::StoredShape(int input) const {
  const Node& node = nodes[input];
  if (node.starts.empty() || Elements(node.shape) == 0) return node.shape;
  int64_t last = node.starts[0];
  for (size_t axis = 0; axis < node.shape.size(); ++axis)
    last += (node.shape[axis] - 1) * std::max<int64_t>(node.steps[axis], 0);
  return {last + 1};
}

std::vector<int> Graph::Uses() const {
  std::vector<int> uses(nodes.size());
  for (const int output : outputs) ++uses[output];
  for (size_t node = nodes.size(); node-- > 0;) {
    if (uses[node] == 0) continue;
    for (const int operand : nodes[node].operands) ++uses[operand];
  }
  return uses;
}

v1::Kernel Graph::Layout() const {
  v1::Kernel kernel;
  kernel.set_name("main");
  kernel.set_whole_device(true);
  const auto add = [&](const std::string& name, Format format, const Shape& shape, bool read_only) {
    v1::Binding& binding = *kernel.add_bindings();
    binding.set_name(name);
    binding.set_type(v1::Binding::TYPE_STORAGE);
    binding.set_binding(kernel.bindings_size() - 1);
    binding.set_min_bytes(Elements(shape) * SizeOf(format));
    binding.set_read_only(read_only);
    binding.set_number_format(format);
    binding.set_element_format(format);
    binding.mutable_shape()->Assign(shape.begin(), shape.end());
  };
  for (int i = 0; const int node : inputs)
    add(absl::StrCat("input ", i++), nodes[node].format, StoredShape(node), true);
  for (int i = 0; const int node : outputs)
    add(absl::StrCat("output ", i++), nodes[node].format, nodes[node].shape, false);
  return kernel;
}

uint64_t IdentityBits(Operation reduction, Format format) {
  if (reduction == v1::TENSOR_OPERATION_MAX) return LeastBits(format);
  if (reduction == v1::TENSOR_OPERATION_MIN) return GreatestBits(format);
  if (reduction != v1::TENSOR_OPERATION_PROD) return 0;
  return IsFloat(format) ? FloatBits(format, 1) : 1;
}

Operation CombinerOf(Operation reduction) {
  if (reduction == v1::TENSOR_OPERATION_MAX) return v1::TENSOR_OPERATION_MAXIMUM;
  if (reduction == v1::TENSOR_OPERATION_MIN) return v1::TENSOR_OPERATION_MINIMUM;
  return reduction == v1::TENSOR_OPERATION_PROD ? v1::TENSOR_OPERATION_MULTIPLY
                                                : v1::TENSOR_OPERATION_ADD;
}

}  // namespace acceld::compile::tensor
