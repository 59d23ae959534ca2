#include "backends/vulkan/program.h"

#include <utility>

#include "absl/status/status.h"
#include "backends/kernel_support.h"
#include "backends/shaders/compiler.h"
#include "backends/shaders/spirv.h"
#include "backends/vulkan/api.h"
#include "backends/vulkan/requirements.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::vulkan {
namespace {

absl::Status CreateLayouts(const Context& context, const v1::Kernel& kernel, Pipeline& result) {
  std::vector<std::vector<VkDescriptorSetLayoutBinding>> sets;
  for (const v1::Binding& binding : kernel.bindings()) {
    sets.resize(binding.set() + 1);
    if (binding.array_index() > 0) {
      ++sets.back().back().descriptorCount;
      continue;
    }
    sets.back().push_back({.binding = binding.binding(),
                           .descriptorType = DescriptorType(binding),
                           .descriptorCount = 1,
                           .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT});
  }
  for (const auto& bindings : sets) {
    const VkDescriptorSetLayoutCreateInfo info{
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
        .bindingCount = static_cast<uint32_t>(bindings.size()),
        .pBindings = bindings.data()};
    ASSIGN_OR_RETURN(auto layout, ACCELD_VULKAN_MAKE(context, DescriptorSetLayout, info));
    result.set_layouts.push_back(layout.get());
    result.owned_set_layouts.push_back(std::move(layout));
  }
  const VkPushConstantRange constants{VK_SHADER_STAGE_COMPUTE_BIT, 0, kernel.parameter_bytes()};
  const VkPipelineLayoutCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
      .setLayoutCount = static_cast<uint32_t>(result.set_layouts.size()),
      .pSetLayouts = result.set_layouts.data(),
      .pushConstantRangeCount = constants.size > 0 ? 1U : 0U,
      .pPushConstantRanges = &constants};
  ASSIGN_OR_RETURN(result.layout, ACCELD_VULKAN_MAKE(context, PipelineLayout, info));
  return absl::OkStatus();
}

absl::StatusOr<Owned<VkShaderModule>> CreateModule(const Context& context,
                                                   const shaders::Shader& shader) {
  const VkShaderModuleCreateInfo info{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                      .codeSize = shader.words.size() * sizeof(uint32_t),
                                      .pCode = shader.words.data()};
  return ACCELD_VULKAN_MAKE(context, ShaderModule, info);
}

absl::Status CreatePipeline(const Context& context, const shaders::Shader& shader,
                            VkShaderModule module, const v1::Kernel& kernel, Pipeline& result) {
  RETURN_IF_ERROR(CheckKernel(shader.reflection, kernel, context.adapter));
  VkPipelineShaderStageCreateFlags flags = 0;
  if (NeedsFullSubgroups(shader.reflection))
    flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  result.pipeline = {context, context.vkDestroyPipeline};
  RETURN_IF_ERROR(CreateLayouts(context, kernel, result));
  const VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .flags = flags,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module,
                .pName = kernel.name().c_str()},
      .layout = result.layout.get()};
  return Check(context.vkCreateComputePipelines(context.device, VK_NULL_HANDLE, 1, &info, nullptr,
                                                result.pipeline.out()),
               "vkCreateComputePipelines");
}

}  // namespace

shaders::SpirvRules RulesOf(const Context& context) {
  return {.vulkan13 = context.adapter.IsVulkan13(),
          .scalar_block_layout = context.adapter.features12.scalarBlockLayout == VK_TRUE};
}

absl::StatusOr<std::unique_ptr<Program>> VulkanProgram::Load(const Context& context,
                                                             const v1::ProgramSource& source,
                                                             std::string_view code) {
  ASSIGN_OR_RETURN(const shaders::Shader shader,
                   shaders::ReadShader(source.name(), code, RulesOf(context)));
  auto program = std::make_unique<VulkanProgram>();
  v1::Program& description = program->mutable_description() = shader.reflection.program;
  program->pipelines_.resize(description.kernels_size());
  const absl::Status runs_whole = CheckModule(shader.reflection, context.adapter);
  Owned<VkShaderModule> whole;
  if (runs_whole.ok()) {
    ASSIGN_OR_RETURN(whole, CreateModule(context, shader));
  } else if (shader.reflection.entry_points == 1) {
    return WithContext(runs_whole, source.name());
  }
  const absl::Status status = PrepareKernels(description, [&](int index, const v1::Kernel& kernel) {
    Pipeline& pipeline = program->pipelines_[index];
    if (runs_whole.ok()) return CreatePipeline(context, shader, whole.get(), kernel, pipeline);
    // What the device lacks may be for another entry point.
    const auto alone = shaders::IsolateKernel(shader, kernel.name(), RulesOf(context));
    if (!alone.ok()) return absl::Status(runs_whole);
    RETURN_IF_ERROR(CheckModule(alone->reflection, context.adapter));
    ASSIGN_OR_RETURN(const auto module, CreateModule(context, *alone));
    return CreatePipeline(context, *alone, module.get(), kernel, pipeline);
  });
  RETURN_IF_ERROR(WithContext(status, source.name()));
  return program;
}

}  // namespace acceld::backend::vulkan
