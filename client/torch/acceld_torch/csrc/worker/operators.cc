#include "worker/operators.h"

#include <torch/version.h>

#include <algorithm>
#include <functional>
#include <map>

#include "common/schemas.h"

namespace acceld_torch::worker {
namespace {

bool HasTensor(const std::vector<c10::Argument>& values) {
  return std::ranges::any_of(values, [](const c10::Argument& value) {
    return value.type()->str().find("Tensor") != std::string::npos;
  });
}

// Other namespaces have sockets, models that are unpickled, and whatever an extension adds.
void CheckAllowed(std::string_view name) {
  TORCH_CHECK_NOT_IMPLEMENTED(name.starts_with("aten::"), "acceld runs only PyTorch's own ",
                              "operators, and ", name, " is not one");
  TORCH_CHECK_NOT_IMPLEMENTED(!name.starts_with("aten::from_file"), name,
                              " uses a file, which is not allowed on the daemon's host");
}

Operator Find(std::string_view name) {
  CheckAllowed(name);
  const size_t dot = std::min(name.find('.'), name.size());
  const auto handle = c10::Dispatcher::singleton().findSchema(
      {std::string(name.substr(0, dot)), std::string(name.substr(std::min(dot + 1, name.size())))});
  TORCH_CHECK_NOT_IMPLEMENTED(handle, "the daemon's PyTorch ", TORCH_VERSION, " has no operator ",
                              name, "; install the same version on both machines");
  const c10::FunctionSchema& schema = handle->schema();
  TORCH_CHECK_NOT_IMPLEMENTED(HasTensor(schema.arguments()) || HasTensor(schema.returns()), name,
                              " is not an operation on tensors");
  Operator op{std::string(name), *handle, HashOf(TextOf(schema)), {}};
  for (size_t index = 0; index < schema.arguments().size(); ++index) {
    if (IsMutable(schema, schema.arguments()[index])) op.mutables.push_back(index);
  }
  return op;
}

}  // namespace

const Operator& ReadOperator(Reader& in) {
  static auto& known = *new std::map<std::string, Operator, std::less<>>;
  const std::string_view name = in.Text();
  TORCH_CHECK_VALUE(name.size() <= 256, "an operator's name has ", name.size(), " bytes");
  auto found = known.find(name);
  if (found == known.end()) found = known.emplace(name, Find(name)).first;
  const Operator& op = found->second;
  TORCH_CHECK_NOT_IMPLEMENTED(in.Fixed<uint64_t>() == op.schema_hash, name,
                              " differs in the daemon's PyTorch ", TORCH_VERSION, ", where it is ",
                              TextOf(op.handle.schema()),
                              "; install the same version on both machines");
  return op;
}

}  // namespace acceld_torch::worker
