#include "backends/webgpu/program.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "backends/attached/program.h"
#include "backends/kernel_support.h"
#include "backends/shaders/tokens.h"
#include "backends/wgsl/reflection.h"
#include "backends/wgsl/rules.h"
#include "base/api/errors.h"
#include "base/api/images.h"
#include "base/bytes.h"
#include "base/status_macros.h"

namespace acceld::backend::webgpu {
namespace {

// The last that WebGPU promises in a group.
constexpr uint32_t kParameterBinding = 999;

// Not every browser has push constants. A storage buffer is laid out as they are.
std::string WithoutPushConstants(std::string_view text) {
  const std::vector<std::string_view> tokens = shaders::Tokenize(text);
  const std::string storage =
      absl::StrCat("@group(0) @binding(", kParameterBinding, ") var<storage");
  std::vector<shaders::Replacement> edits;
  for (size_t i = 2; i < tokens.size(); ++i) {
    if (tokens[i] == "push_constant" && tokens[i - 1] == "<" && tokens[i - 2] == "var")
      edits.push_back({shaders::Spanned({&tokens[i - 2], 3}), storage});
  }
  return shaders::ApplyReplacements(text, std::move(edits));
}

// Whether the two bindings have any of the same words or levels.
bool Overlap(const Dispatch& dispatch, size_t first, size_t second) {
  const Range& a = dispatch.bindings[first];
  const Range& b = dispatch.bindings[second];
  if (a.buffer != nullptr) {
    return a.buffer == b.buffer && a.offset < b.offset + RoundUp(b.size, 4) &&
           b.offset < a.offset + RoundUp(a.size, 4);
  }
  const ImageView& one = dispatch.images[first];
  const ImageView& other = dispatch.images[second];
  return one.image != nullptr && one.image == other.image && one.access.level == other.access.level;
}

class WgslProgram final : public attached::AgentProgram {
 public:
  explicit WgslProgram(attached::Connection& connection) : AgentProgram(connection) {}

  absl::Status Load(const v1::ProgramSource& source, std::string_view text) {
    RETURN_IF_ERROR(wgsl::CheckIsText(source.name(), text));
    ASSIGN_OR_RETURN(std::string log, Compile(source.name(), WithoutPushConstants(text)));
    ASSIGN_OR_RETURN(wgsl::WgslModule module, wgsl::ReflectWgsl(source, text));
    mutable_description() = std::move(module.program);
    mutable_description().set_log(std::move(log));
    declared_ = std::move(module.declared);
    return PrepareKernels(mutable_description(), [&](int index, const v1::Kernel& kernel) {
      attached::Slots slots;
      for (const v1::Binding& binding : declared_.kernels(index).bindings()) slots.Add(binding);
      if (kernel.parameter_bytes() > 0)
        slots.AddValue(kParameterBinding, 0, kernel.parameter_bytes());
      return CreateKernel(source.name(), index, slots, module.overrides).status();
    });
  }

  absl::Status Check(const Dispatch& dispatch) const override {
    RETURN_IF_ERROR(wgsl::CheckImages(DeclaredFor(dispatch), dispatch));
    const auto& bindings = dispatch.layout().bindings();
    for (int i = 0; i < bindings.size(); ++i) {
      for (int j = 0; j < i && !bindings[i].read_only(); ++j) {
        if (bindings[j].read_only() || !Overlap(dispatch, i, j)) continue;
        return Unsupported("the kernel writes both \"", bindings[j].name(), "\" and \"",
                           bindings[i].name(), "\", which overlap; WebGPU does not allow that");
      }
    }
    return absl::OkStatus();
  }

  // A browser also refuses bindings that overlap if they are merely declared written.
  bool NeedsCopy(const Dispatch& dispatch, size_t index) const override {
    const v1::Kernel& declared = DeclaredFor(dispatch);
    if (wgsl::ReadsWrittenBuffer(declared, dispatch, index)) return true;
    const auto at = static_cast<int>(index);
    if (at == declared.bindings_size() || declared.bindings(at).read_only() ||
        !dispatch.layout().bindings(at).read_only()) {
      return false;
    }
    for (int other = 0; other < declared.bindings_size(); ++other) {
      // Of two that it only reads, the later one is copied.
      const bool stays = other < at || !dispatch.layout().bindings(other).read_only();
      if (other != at && stays && !declared.bindings(other).read_only() &&
          Overlap(dispatch, index, other)) {
        return true;
      }
    }
    return false;
  }

 private:
  const v1::Kernel& DeclaredFor(const Dispatch& dispatch) const {
    return declared_.kernels(static_cast<int>(dispatch.kernel));
  }

  v1::Program declared_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Program>> LoadWgsl(attached::Connection& connection,
                                                  const v1::ProgramSource& source,
                                                  std::string_view text) {
  auto program = std::make_unique<WgslProgram>(connection);
  RETURN_IF_ERROR(program->Load(source, text));
  return program;
}

}  // namespace acceld::backend::webgpu
