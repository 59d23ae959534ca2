#include "client/operators.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <string_view>
#include <unordered_map>

#include "common/encoding.h"
#include "common/schemas.h"

namespace acceld_torch {
namespace {

// PyTorch has not tagged these, or not every overload of them.
bool HasUntaggedDynamicSizes(std::string_view name) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"aten::_unique", "aten::_unique2", "aten::unique_dim", "aten::unique_consecutive",
       "aten::unique_dim_consecutive", "aten::bincount", "aten::repeat_interleave", "aten::index",
       "aten::_ctc_loss", "aten::_embedding_bag", "aten::_embedding_bag_forward_only"});
  return std::ranges::count(kNames, name) > 0;
}

// As on CUDA.
bool TakesHostTensors(const c10::FunctionSchema& schema, const c10::Argument& argument) {
  const std::string& name = argument.name();
  if (name == "indices") return argument.type()->kind() == c10::TypeKind::ListType;
  if (name == "src") return schema.name() == "aten::copy_";
  return name == "batch_sizes" || name == "scalars" || name.ends_with("_lengths");
}

std::optional<size_t> ArgumentOf(const c10::FunctionSchema& schema, const c10::Argument& result) {
  for (size_t index = 0; IsAlias(result) && index < schema.arguments().size(); ++index) {
    const c10::AliasInfo* alias = schema.arguments()[index].alias_info();
    if (alias != nullptr && alias->beforeSets() == result.alias_info()->beforeSets()) return index;
  }
  return std::nullopt;
}

}  // namespace

const Operator& Operator::Of(const c10::OperatorHandle& handle) {
  static auto& mutex = *new std::mutex;
  static auto& known = *new std::unordered_map<c10::OperatorHandle, Operator>;
  const std::lock_guard lock(mutex);
  return known.try_emplace(handle, handle).first->second;
}

const Operator& Operator::Named(const char* name, const char* overload) {
  return Of(c10::Dispatcher::singleton().findSchemaOrThrow(name, overload));
}

Operator::Operator(const c10::OperatorHandle& handle)
    : handle(handle),
      name(c10::toString(handle.operator_name())),
      base_name(schema().name()),
      schema_hash(HashOf(TextOf(schema()))),
      is_random(handle.hasTag(at::Tag::nondeterministic_seeded)),
      depends_on_values(handle.hasTag(at::Tag::dynamic_output_shape) ||
                        HasUntaggedDynamicSizes(base_name)) {
  TORCH_CHECK_NOT_IMPLEMENTED(
      name.starts_with("aten::"), name, " has no kernel for acceld, which runs only PyTorch's own ",
      "operators. Move its tensors to the CPU for it, or write it with those operators.");
  if (base_name.ends_with('_')) base_name.pop_back();
  for (size_t index = 0; index < schema().arguments().size(); ++index) {
    const c10::Argument& argument = schema().arguments()[index];
    if (IsMutable(schema(), argument)) mutables.push_back(index);
    if (argument.type()->str() == "Generator?") generator = index;
    takes_host_tensors.push_back(TakesHostTensors(schema(), argument));
    has_out |= argument.is_out();
  }
  is_random |= generator.has_value();
  decides_sizes = has_out;
  for (const c10::Argument& result : schema().returns()) {
    TORCH_CHECK_NOT_IMPLEMENTED(!IsAlias(result) || result.alias_info()->isWrite(), name,
                                " makes a kind of view that acceld does not have");
    decides_sizes |= !aliases.emplace_back(ArgumentOf(schema(), result)).has_value();
  }
}

}  // namespace acceld_torch
