#include "backends/shaders/compiler.h"

#include <spirv-tools/libspirv.h>

#include <cstddef>
#include <cstdint>
#include <glslang/SPIRV/spirv.hpp11>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"
#include "backends/shaders/glsl.h"
#include "backends/shaders/module.h"
#include "backends/shaders/reflection.h"
#include "backends/shaders/spirv.h"
#include "backends/shaders/web.h"
#include "backends/toolchain/built.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::backend::shaders {
namespace {

constexpr std::string_view kVulkan13 = " vulkan1.3";
constexpr std::string_view kScalarLayout = " scalar";
constexpr std::string_view kWeb = " web";

}  // namespace

std::string TargetOf(const SpirvRules& rules) {
  return absl::StrCat("spirv", rules.vulkan13 ? kVulkan13 : "",
                      rules.scalar_block_layout ? kScalarLayout : "", rules.web ? kWeb : "");
}

std::string ShaderCompilerIdentity(const SpirvRules& rules) {
  return absl::StrCat(GlslCompilerIdentity(), " ", spvSoftwareVersionString(), " ",
                      TargetOf(rules));
}

absl::StatusOr<Binary> CompileShader(std::string_view target, const v1::ProgramSource& source) {
  Binary binary{.code = source.code()};
  if (source.format() == v1::KERNEL_FORMAT_GLSL) {
    ASSIGN_OR_RETURN(binary, CompileGlsl(source));
  }
  const SpirvRules rules{.vulkan13 = absl::StrContains(target, kVulkan13),
                         .scalar_block_layout = absl::StrContains(target, kScalarLayout),
                         .web = absl::StrContains(target, kWeb)};
  ASSIGN_OR_RETURN(const Shader shader, PrepareShader(source, binary.code, rules));
  Built built;
  built.code.assign(reinterpret_cast<const char*>(shader.words.data()),
                    shader.words.size() * sizeof(uint32_t));
  // The words no longer tell of the constants. A name may be any bytes, but a proto's must be
  // UTF-8.
  *built.layout.mutable_constants() = shader.reflection.program.constants();
  for (v1::SpecializationConstant& constant : *built.layout.mutable_constants())
    constant.set_name(Printable(constant.name(), 4 * kKiB));
  binary.code = built.Pack();
  return binary;
}

absl::StatusOr<Shader> ReadShader(std::string_view name, std::string_view code,
                                  const SpirvRules& rules) {
  ASSIGN_OR_RETURN(const Built built, Built::Unpack(code));
  Shader shader;
  ASSIGN_OR_RETURN(shader.words, ToWords(name, built.code));
  ASSIGN_OR_RETURN(shader.reflection, Reflect(shader.words, rules.web));
  *shader.reflection.program.mutable_constants() = built.layout.constants();
  ASSIGN_OR_RETURN(shader.words, ExpandRemainders(shader.words));
  if (rules.web) RETURN_IF_ERROR(SuitWgpu(shader));
  return shader;
}

}  // namespace acceld::backend::shaders
