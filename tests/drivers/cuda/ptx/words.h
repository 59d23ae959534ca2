// The words of PTX: its tokens, and the names of its types, instructions and special registers.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "tests/drivers/cuda/ptx/module.h"

namespace acceld::test::cuda::ptx {

// Without comments and debugging directives. The tokens view `text`.
std::vector<std::string_view> Tokenize(std::string_view text);

// `name` has no dot.
std::optional<Type> TypeNamed(std::string_view name);
std::optional<Operand> SpecialNamed(std::string_view name);
// All but the operands of an instruction such as "ld.global.f32".
Instruction Decode(std::string_view name);

}  // namespace acceld::test::cuda::ptx
