#include "backends/shaders/spirv.h"

#include <algorithm>
#include <cfloat>
#include <cstddef>
#include <cstdlib>
#include <glslang/SPIRV/spirv.hpp11>
#include <iterator>
#include <span>
#include <spirv-tools/optimizer.hpp>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "acceld/v1/device.pb.h"
#include "backends/shaders/module.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/status_macros.h"

namespace acceld::backend::shaders {
namespace {

spv_target_env Environment(const SpirvRules& rules) {
  return rules.vulkan13 ? SPV_ENV_VULKAN_1_3 : SPV_ENV_VULKAN_1_2;
}

absl::Status ValidateShader(std::string_view name, Words words, const SpirvRules& rules) {
  spvtools::ValidatorOptions options;
  options.SetUniformBufferStandardLayout(true);
  options.SetScalarBlockLayout(rules.scalar_block_layout);
  options.SetAllowLocalSizeId(rules.vulkan13);
  return Validate(name, words, Environment(rules), options);
}

// The optimiser keeps a constant's default when it cannot read the value, so check it here.
absl::StatusOr<std::string> CheckValue(v1::NumberFormat format, const std::string& text) {
  const int bits = static_cast<int>(SizeOf(format)) * 8;
  bool truth = false;
  double real = 0;
  int64_t whole = 0;
  uint64_t natural = 0;
  if (bits == 0) {
    if (absl::SimpleAtob(text, &truth)) return truth ? "true" : "false";
  } else if (NameOf(format).starts_with('i')) {
    if (absl::SimpleAtoi(text, &whole) && (whole >> (bits - 1)) == (whole >> 63)) {
      return absl::StrCat(whole);
    }
  } else if (NameOf(format).starts_with('u')) {
    if (absl::SimpleAtoi(text, &natural) && (natural >> (bits - 1)) <= 1)
      return absl::StrCat(natural);
  } else if (absl::SimpleAtod(text, &real) && std::abs(real) <= (bits == 16   ? 65504
                                                                 : bits == 32 ? FLT_MAX
                                                                              : DBL_MAX)) {
    return absl::StrFormat("%.17g", real);
  }
  return InvalidArgument("\"", text, "\" is not a ",
                         bits == 0 ? "boolean" : "value of type " + NameOf(format));
}

absl::StatusOr<std::vector<uint32_t>> Specialize(std::string_view name,
                                                 const std::vector<uint32_t>& words,
                                                 const ConstantValues& values,
                                                 const SpirvRules& rules) {
  std::string log;
  spvtools::Optimizer optimizer(Environment(rules));
  optimizer.SetMessageConsumer(AppendTo(log));
  optimizer.RegisterPass(spvtools::CreateSetSpecConstantDefaultValuePass(values))
      .RegisterPass(spvtools::CreateFreezeSpecConstantValuePass())
      .RegisterPass(spvtools::CreateFoldSpecConstantOpAndCompositePass());
  std::vector<uint32_t> specialized;
  if (!optimizer.Run(words.data(), words.size(), &specialized, {}, /*skip_validation=*/true)) {
    return CompileFailed(name, log);
  }
  RETURN_IF_ERROR(ValidateShader(name, specialized, rules));
  return specialized;
}

}  // namespace

absl::StatusOr<ConstantValues> MatchConstants(const v1::ProgramSource& source,
                                              const v1::Program& declared) {
  ConstantValues values;
  for (const auto& [key, text] : source.constants()) {
    const auto constant = std::ranges::find_if(declared.constants(), [&](const auto& candidate) {
      return key == absl::StrCat(candidate.id()) || (!key.empty() && key == candidate.name());
    });
    if (constant == declared.constants().end()) {
      const auto describe = [](std::string* out, const v1::SpecializationConstant& known) {
        absl::StrAppend(out, known.id(), known.name().empty() ? "" : " ", known.name());
      };
      return InvalidArgument(source.name(), " has no specialization constant \"", key,
                             "\"; it has [", absl::StrJoin(declared.constants(), ", ", describe),
                             "]");
    }
    auto value = CheckValue(constant->number_format(), text);
    RETURN_IF_ERROR(WithContext(value.status(), "specialization constant " + key));
    values[constant->id()] = *std::move(value);
  }
  return values;
}

absl::StatusOr<Shader> PrepareShader(const v1::ProgramSource& source, std::string_view code,
                                     const SpirvRules& rules) {
  Shader shader;
  ASSIGN_OR_RETURN(shader.words, ToWords(source.name(), code));
  RETURN_IF_ERROR(ValidateShader(source.name(), shader.words, rules));
  ASSIGN_OR_RETURN(shader.reflection, Reflect(shader.words, rules.web));
  const v1::Program declared = shader.reflection.program;
  ASSIGN_OR_RETURN(const ConstantValues values, MatchConstants(source, declared));
  if (!declared.constants().empty()) {
    ASSIGN_OR_RETURN(shader.words, Specialize(source.name(), shader.words, values, rules));
    ASSIGN_OR_RETURN(shader.reflection, Reflect(shader.words, rules.web));
    *shader.reflection.program.mutable_constants() = declared.constants();
  }
  return shader;
}

absl::StatusOr<Shader> IsolateKernel(const Shader& whole, std::string_view kernel,
                                     const SpirvRules& rules) {
  std::vector<uint32_t> kept(whole.words.begin(), whole.words.begin() + kHeaderWords);
  uint32_t function = 0;
  RETURN_IF_ERROR(ForEachInstruction(whole.words, [&](const spv_parsed_instruction_t& next) {
    const Words words(next.words, next.num_words);
    const spv::Op op{next.opcode};
    if (op == spv::Op::OpEntryPoint) {
      if (spv::ExecutionModel{words[1]} != spv::ExecutionModel::GLCompute ||
          LiteralString(words.subspan(3)) != kernel) {
        return;
      }
      function = words[2];
    }
    if ((op != spv::Op::OpExecutionMode && op != spv::Op::OpExecutionModeId) ||
        words[1] == function)
      std::ranges::copy(words, std::back_inserter(kept));
  }));
  std::string log;
  spvtools::Optimizer optimizer(Environment(rules));
  optimizer.SetMessageConsumer(AppendTo(log));
  optimizer.RegisterPass(spvtools::CreateEliminateDeadFunctionsPass())
      .RegisterPass(spvtools::CreateAggressiveDCEPass(/*preserve_interface=*/true))
      .RegisterPass(spvtools::CreateTrimCapabilitiesPass());
  Shader shader;
  if (!optimizer.Run(kept.data(), kept.size(), &shader.words, {}, /*skip_validation=*/true))
    return CompileFailed(kernel, log);
  RETURN_IF_ERROR(ValidateShader(kernel, shader.words, rules));
  ASSIGN_OR_RETURN(shader.reflection, Reflect(shader.words, rules.web));
  return shader;
}

absl::StatusOr<std::vector<uint32_t>> ExpandRemainders(const std::vector<uint32_t>& module) {
  constexpr size_t kIdBound = 3;
  std::vector<uint32_t> result(module.begin(), module.begin() + kHeaderWords);
  RETURN_IF_ERROR(ForEachInstruction(module, [&](const spv_parsed_instruction_t& next) {
    const Words words(next.words, next.num_words);
    if (spv::Op{next.opcode} != spv::Op::OpSRem) {
      std::ranges::copy(words, std::back_inserter(result));
      return;
    }
    const auto add = [&](spv::Op op, uint32_t id, uint32_t left, uint32_t right) {
      result.insert(result.end(),
                    {5U << 16 | static_cast<uint32_t>(op), next.type_id, id, left, right});
      return id;
    };
    const uint32_t quotient = add(spv::Op::OpSDiv, result[kIdBound]++, words[3], words[4]);
    const uint32_t product = add(spv::Op::OpIMul, result[kIdBound]++, quotient, words[4]);
    add(spv::Op::OpISub, next.result_id, words[3], product);
  }));
  return result;
}

}  // namespace acceld::backend::shaders
