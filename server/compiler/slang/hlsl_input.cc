#include "server/compiler/slang/hlsl_input.h"

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/substitute.h"
#include "backends/shaders/tokens.h"

namespace acceld::compile::slang {
namespace {

// The backend supplies the launch's grid, for which HLSL has no value of its own.
constexpr std::string_view kWorkgroups = R"slang(
uint3 acceld_Workgroups() { __intrinsic_asm "(acceld_workgroups)"; })slang";

std::string Respell(std::string_view text) {
  const std::vector<std::string_view> tokens = backend::shaders::Tokenize(text);
  std::vector<backend::shaders::Replacement> edits;
  for (size_t at = 0; at + 1 < tokens.size(); ++at) {
    const std::string_view next = tokens[at + 1];
    if (tokens[at] == "unsigned" && next.starts_with("int")) {
      edits.push_back({tokens[at++], ""});
      edits.push_back({next, "u" + std::string(next)});
    } else if (tokens[at] == "cbuffer") {
      // To Slang its name is a variable's, which a member or a global must not have too.
      edits.push_back({tokens[++at], std::string(next) + "_"});
    }
  }
  return backend::shaders::ApplyReplacements(text, std::move(edits));
}

}  // namespace

v1::ProgramSource FromHlsl(v1::ProgramSource source) {
  source.set_code(Respell(source.code()).append(kWorkgroups));
  for (auto& [name, text] : *source.mutable_headers()) text = Respell(text);
  source.add_options("-no-mangle");
  source.add_options("-matrix-layout-column-major");
  auto& defines = *source.mutable_defines();
  defines["acceld_workgroups"] = "acceld_Workgroups()";
  // In shader model 5, the narrower types are only hints.
  for (const char* shape :
       {"", "2", "3", "4", "2x2", "2x3", "2x4", "3x2", "3x3", "3x4", "4x2", "4x3", "4x4"}) {
    defines.emplace(absl::Substitute("half$0", shape), absl::Substitute("float$0", shape));
    for (const char* type : {"float", "int", "uint"}) {
      defines.emplace(absl::Substitute("min16$0$1", type, shape),
                      absl::Substitute("$0$1", type, shape));
    }
  }
  return source;
}

}  // namespace acceld::compile::slang
