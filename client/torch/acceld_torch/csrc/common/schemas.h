// What both ends need to know of an operator's schema and its values.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>
#include <torch/version.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "common/encoding.h"

namespace acceld_torch {

// What PyTorch's gradients expect of these has changed between releases, while their schemas have
// not: which of the inputs are contiguous, or whether a saved factorization is of the transpose.
inline constexpr auto kBoundToRelease =
    std::to_array<std::string_view>({"aten::native_group_norm_backward", "aten::_linalg_solve_ex",
                                     "aten::_linalg_det", "aten::_linalg_slogdet"});

// Both ends must agree on it.
inline std::string TextOf(const c10::FunctionSchema& schema) {
  std::ostringstream text;
  text << schema;
  if (std::ranges::count(kBoundToRelease, schema.name()) > 0)
    text << ", with the conventions of " << TORCH_VERSION_MAJOR << "." << TORCH_VERSION_MINOR;
  return text.str();
}

// Batch normalization updates its running statistics, although some of its schemas do not say so.
inline bool IsMutable(const c10::FunctionSchema& schema, const c10::Argument& argument) {
  if (argument.alias_info() != nullptr) return argument.alias_info()->isWrite();
  return (argument.name() == "running_mean" || argument.name() == "running_var") &&
         (schema.name().ends_with("batch_norm") ||
          schema.name().find("_stats") != std::string::npos);
}

// Whether that result is one of the arguments, and no new tensor.
inline bool IsAlias(const c10::Argument& result) { return result.alias_info() != nullptr; }

// Those in `value`, which may be a list. Some may be undefined.
template <typename Visitor>
void ForEachTensor(const c10::IValue& value, Visitor&& visit) {
  if (value.isTensor()) {
    visit(value.toTensor());
  } else if (value.isList()) {
    for (const c10::IValue& element : value.toListRef()) {
      if (element.isTensor()) visit(element.toTensor());
    }
  }
}

// `value`, with what `change` makes of each of those that is defined.
template <typename Changer>
c10::IValue MapTensors(const c10::IValue& value, Changer&& change) {
  if (value.isTensor()) return value.toTensor().defined() ? change(value.toTensor()) : value;
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& element : value.toListRef()) list.push_back(MapTensors(element, change));
  return list;
}

}  // namespace acceld_torch
