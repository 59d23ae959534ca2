#include "backends/shaders/module.h"

#include <cstring>
#include <map>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/bytes.h"
#include "base/status_macros.h"

namespace acceld::backend::shaders {

absl::StatusOr<std::vector<uint32_t>> ToWords(std::string_view name, std::string_view code) {
  if (ReadAt<uint32_t>(code, 0) != spv::MagicNumber) {
    return InvalidArgument(name, " is not SPIR-V: it has the wrong signature");
  }
  if (code.size() % sizeof(uint32_t) != 0) {
    return InvalidArgument(name, " is truncated: its ", code.size(),
                           " bytes are not a multiple of 4");
  }
  std::vector<uint32_t> words(code.size() / sizeof(uint32_t));
  std::memcpy(words.data(), code.data(), code.size());
  return words;
}

spvtools::MessageConsumer AppendTo(std::string& log) {
  return [&log](spv_message_level_t, const char*, const spv_position_t&, const char* message) {
    absl::StrAppend(&log, "error: ", message, "\n");
  };
}

absl::Status Validate(std::string_view name, Words words, spv_target_env environment,
                      const spvtools::ValidatorOptions& options) {
  std::string log;
  spvtools::SpirvTools tools(environment);
  tools.SetMessageConsumer(AppendTo(log));
  if (tools.Validate(words.data(), words.size(), options)) return absl::OkStatus();
  return CompileFailed(name, log);
}

absl::Status ForEachInstruction(Words words, InstructionVisitor visit) {
  const spvtools::Context context(SPV_ENV_UNIVERSAL_1_6);
  const auto pass = [](void* visitor, const spv_parsed_instruction_t* instruction) {
    (*static_cast<InstructionVisitor*>(visitor))(*instruction);
    return SPV_SUCCESS;
  };
  if (spvBinaryParse(context.CContext(), &visit, words.data(), words.size(), nullptr, pass,
                     nullptr) != SPV_SUCCESS) {
    return InvalidArgument("the SPIR-V cannot be parsed");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::set<BindingPlace>> DeclaredBindings(std::string_view code) {
  ASSIGN_OR_RETURN(const std::vector<uint32_t> words, ToWords("the module", code));
  std::map<uint32_t, BindingPlace> variables;
  RETURN_IF_ERROR(ForEachInstruction(words, [&](const spv_parsed_instruction_t& next) {
    if (spv::Op{next.opcode} != spv::Op::OpDecorate) return;
    const spv::Decoration decoration{next.words[2]};
    if (decoration == spv::Decoration::DescriptorSet)
      variables[next.words[1]].first = next.words[3];
    if (decoration == spv::Decoration::Binding) variables[next.words[1]].second = next.words[3];
  }));
  const auto places = std::views::values(variables);
  return std::set(places.begin(), places.end());
}

v1::NumberFormat FormatOf(spv::Op op, Words operands) {
  // A third operand names an encoding other than IEEE's, of which the first is bfloat16.
  if (op == spv::Op::OpTypeFloat && operands.size() > 2)
    return operands[2] == 0 ? v1::NUMBER_FORMAT_BF16 : v1::NUMBER_FORMAT_UNSPECIFIED;
  const char* kind = "f";
  if (op == spv::Op::OpTypeInt) kind = operands[2] != 0 ? "i" : "u";
  return ParseName<v1::NumberFormat>(absl::StrCat(kind, operands[1]))
      .value_or(v1::NUMBER_FORMAT_UNSPECIFIED);
}

}  // namespace acceld::backend::shaders
