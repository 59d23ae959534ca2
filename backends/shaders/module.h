// What reading any SPIR-V module takes, be it a shader or an OpenCL kernel. Thread-safe.
#pragma once

#include <cstdint>
#include <glslang/SPIRV/spirv.hpp11>
#include <set>
#include <span>
#include <spirv-tools/libspirv.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"

namespace acceld::backend::shaders {

using Words = std::span<const uint32_t>;

// What comes before the first instruction.
inline constexpr int kHeaderWords = 5;

// `name` is the program's, for errors.
absl::StatusOr<std::vector<uint32_t>> ToWords(std::string_view name, std::string_view code);
absl::Status Validate(std::string_view name, Words words, spv_target_env environment,
                      const spvtools::ValidatorOptions& options);
spvtools::MessageConsumer AppendTo(std::string& log);

using InstructionVisitor = absl::FunctionRef<void(const spv_parsed_instruction_t&)>;
absl::Status ForEachInstruction(Words words, InstructionVisitor visit);

// A set and a binding.
using BindingPlace = std::pair<uint32_t, uint32_t>;
absl::StatusOr<std::set<BindingPlace>> DeclaredBindings(std::string_view code);

// Of operands that the validator has passed.
inline std::string LiteralString(Words words) {
  return reinterpret_cast<const char*>(words.data());
}
// Of an OpTypeInt or an OpTypeFloat.
v1::NumberFormat FormatOf(spv::Op op, Words operands);

}  // namespace acceld::backend::shaders
