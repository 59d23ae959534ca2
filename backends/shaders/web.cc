#include "backends/shaders/web.h"

#include <algorithm>
#include <cstddef>
#include <glslang/SPIRV/spirv.hpp11>
#include <iterator>
#include <map>
#include <set>
#include <span>
#include <spirv-tools/optimizer.hpp>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "backends/shaders/control_flow.h"
#include "backends/shaders/module.h"
#include "base/api/errors.h"
#include "base/api/extent.h"
#include "base/status_macros.h"

namespace acceld::backend::shaders {
namespace {

struct OpaqueVariables {
  void Add(const spv_parsed_instruction_t& instruction) {
    const Words words(instruction.words, instruction.num_words);
    const spv::Op op{instruction.opcode};
    if (op == spv::Op::OpDecorate && spv::Decoration{words[2]} == spv::Decoration::DescriptorSet)
      sets[words[1]] = words[3];
    if (op == spv::Op::OpTypeSampler ||
        (op == spv::Op::OpTypeArray && samplers.contains(words[2])) ||
        (op == spv::Op::OpTypePointer && samplers.contains(words[3])) ||
        (op == spv::Op::OpVariable && samplers.contains(words[1]))) {
      samplers.insert(instruction.result_id);
    }
    if (op == spv::Op::OpVariable &&
        spv::StorageClass{words[3]} == spv::StorageClass::UniformConstant) {
      all.insert(instruction.result_id);
    }
  }

  std::set<uint32_t> all;
  // Also the types that lead to them.
  std::set<uint32_t> samplers;
  std::map<uint32_t, uint32_t> sets;
};

// wgpu takes the layer off a coordinate, and aborts if the module has no type for what is left.
class CoordinateTypes {
 public:
  void Note(Words instruction) {
    const auto op = spv::Op{instruction[0] & 0xFFFF};
    if (op == spv::Op::OpTypeInt && instruction[2] == 32)
      missing_.insert({{instruction[1], 2}, {instruction[1], 3}});
    if (op == spv::Op::OpTypeVector) missing_.erase({instruction[2], instruction[3]});
  }

  void DeclareMissing(std::vector<uint32_t>& module) {
    constexpr uint32_t kOpening = 4 << 16 | static_cast<uint32_t>(spv::Op::OpTypeVector);
    constexpr size_t kNextId = 3;
    for (const auto& [number, length] : std::exchange(missing_, {}))
      module.insert(module.end(), {kOpening, module[kNextId]++, number, length});
  }

 private:
  // The type of a component, and their number.
  std::set<std::pair<uint32_t, uint32_t>> missing_;
};

// Returns where the combined ones were.
absl::StatusOr<std::set<BindingPlace>> SplitCombinedSamplers(Shader& shader) {
  std::set<BindingPlace> places;
  for (const v1::Kernel& kernel : shader.reflection.program.kernels()) {
    for (const v1::Binding& binding : kernel.bindings()) {
      if (binding.image().combined()) places.emplace(binding.set(), binding.binding());
    }
  }
  if (places.empty()) return places;
  std::string log;
  spvtools::Optimizer optimizer(SPV_ENV_VULKAN_1_2);
  optimizer.SetMessageConsumer(AppendTo(log));
  optimizer.RegisterPass(spvtools::CreateSplitCombinedImageSamplerPass());
  std::vector<uint32_t> split;
  if (!optimizer.Run(shader.words.data(), shader.words.size(), &split, {},
                     /*skip_validation=*/true))
    return Unsupported("its combined samplers cannot be split for wgpu: ", log);
  shader.words = std::move(split);
  return places;
}

}  // namespace

absl::Status SuitWgpu(Shader& shader) {
  ASSIGN_OR_RETURN(const bool leaves_loop, LeavesLoopFromSwitch(shader.words));
  if (leaves_loop) {
    return Unsupported(
        "it leaves a loop from within a switch, where wgpu would leave only the "
        "switch; give its source instead of SPIR-V");
  }
  ASSIGN_OR_RETURN(const std::set<BindingPlace> combined, SplitCombinedSamplers(shader));
  OpaqueVariables opaque;
  RETURN_IF_ERROR(ForEachInstruction(shader.words, [&](const auto& next) { opaque.Add(next); }));
  const auto& kernels = shader.reflection.program.kernels();
  CoordinateTypes coordinates;
  std::vector<uint32_t> kept(shader.words.begin(), shader.words.begin() + kHeaderWords);
  for (auto rest = std::span(shader.words).subspan(kHeaderWords); !rest.empty();
       rest = rest.subspan(rest[0] >> 16)) {
    const auto op = spv::Op{rest[0] & 0xFFFF};
    const auto decorates = [&](spv::Decoration decoration) {
      return (op == spv::Op::OpDecorate && spv::Decoration{rest[2]} == decoration) ||
             (op == spv::Op::OpMemberDecorate && spv::Decoration{rest[3]} == decoration);
    };
    // wgpu refuses a buffer that is only written.
    if (decorates(spv::Decoration::NonReadable) && !opaque.all.contains(rest[1])) continue;
    if (decorates(spv::Decoration::Binding) && opaque.samplers.contains(rest[1]) &&
        combined.contains({opaque.sets[rest[1]], rest[3]})) {
      rest[3] += kSplitSamplerOffset;
    }
    // It ignores the built-in constant in which glslang gives a specialized workgroup size.
    if (op == spv::Op::OpExecutionMode &&
        spv::ExecutionMode{rest[2]} == spv::ExecutionMode::LocalSize && kernels.size() == 1)
      std::ranges::copy(ToExtent(kernels[0].block()), &rest[3]);
    coordinates.Note(rest);
    if (op == spv::Op::OpFunction && !opaque.all.empty()) coordinates.DeclareMissing(kept);
    std::ranges::copy(rest.first(rest[0] >> 16), std::back_inserter(kept));
  }
  shader.words = std::move(kept);
  return absl::OkStatus();
}

}  // namespace acceld::backend::shaders
