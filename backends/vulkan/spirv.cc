#include "backends/vulkan/spirv.h"

#include <cfloat>
#include <cstring>
#include <glslang/SPIRV/spirv.hpp11>
#include <spirv-tools/libspirv.hpp>
#include <spirv-tools/optimizer.hpp>
#include <unordered_map>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/bytes.h"
#include "base/errors.h"
#include "base/names.h"
#include "base/status_macros.h"

namespace acceld::backend::vulkan {
namespace {

using ConstantValues = std::unordered_map<uint32_t, std::string>;

spv_target_env Environment(const SpirvRules& rules) {
  return rules.vulkan13 ? SPV_ENV_VULKAN_1_3 : SPV_ENV_VULKAN_1_2;
}

spvtools::MessageConsumer AppendTo(std::string& log) {
  return [&log](spv_message_level_t, const char*, const spv_position_t&, const char* message) {
    absl::StrAppend(&log, "error: ", message, "\n");
  };
}

absl::Status Validate(std::string_view name, const std::vector<uint32_t>& words,
                      const SpirvRules& rules) {
  std::string log;
  spvtools::SpirvTools tools(Environment(rules));
  tools.SetMessageConsumer(AppendTo(log));
  spvtools::ValidatorOptions options;
  options.SetUniformBufferStandardLayout(true);
  options.SetScalarBlockLayout(rules.scalar_block_layout);
  options.SetAllowLocalSizeId(rules.vulkan13);
  if (tools.Validate(words.data(), words.size(), options)) return absl::OkStatus();
  return CompileFailed(name, log);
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
  RETURN_IF_ERROR(Validate(name, specialized, rules));
  return specialized;
}

}  // namespace

absl::StatusOr<Shader> PrepareShader(const v1::ProgramSource& source, std::string_view code,
                                     const SpirvRules& rules) {
  if (ReadAt<uint32_t>(code, 0) != spv::MagicNumber) {
    return InvalidArgument(source.name(), " is not SPIR-V: it has the wrong signature");
  }
  if (code.size() % sizeof(uint32_t) != 0) {
    return InvalidArgument(source.name(), " is truncated: its ", code.size(),
                           " bytes are not a multiple of 4");
  }
  Shader shader;
  shader.words.resize(code.size() / sizeof(uint32_t));
  std::memcpy(shader.words.data(), code.data(), code.size());
  RETURN_IF_ERROR(Validate(source.name(), shader.words, rules));
  ASSIGN_OR_RETURN(shader.reflection, Reflect(shader.words));
  const v1::Program declared = shader.reflection.program;
  ASSIGN_OR_RETURN(const ConstantValues values, MatchConstants(source, declared));
  if (declared.constants().empty()) return shader;

  ASSIGN_OR_RETURN(shader.words, Specialize(source.name(), shader.words, values, rules));
  ASSIGN_OR_RETURN(shader.reflection, Reflect(shader.words));
  *shader.reflection.program.mutable_constants() = declared.constants();
  return shader;
}

}  // namespace acceld::backend::vulkan
