#include "backends/vulkan/program.h"

#include <utility>

#include "absl/status/status.h"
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

absl::StatusOr<Pipeline> CreatePipeline(const Context& context, VkShaderModule module,
                                        const v1::Kernel& kernel,
                                        VkPipelineShaderStageCreateFlags flags) {
  Pipeline result{.pipeline = {context, context.vkDestroyPipeline}};
  RETURN_IF_ERROR(CreateLayouts(context, kernel, result));
  const VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .flags = flags,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module,
                .pName = kernel.name().c_str()},
      .layout = result.layout.get()};
  RETURN_IF_ERROR(Check(context.vkCreateComputePipelines(context.device, VK_NULL_HANDLE, 1, &info,
                                                         nullptr, result.pipeline.out()),
                        "vkCreateComputePipelines"));
  return result;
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
  RETURN_IF_ERROR(
      WithContext(CheckRequirements(shader.reflection, context.adapter), source.name()));
  const VkShaderModuleCreateInfo info{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                      .codeSize = shader.words.size() * sizeof(uint32_t),
                                      .pCode = shader.words.data()};
  ASSIGN_OR_RETURN(const auto module, ACCELD_VULKAN_MAKE(context, ShaderModule, info));
  auto program = std::make_unique<VulkanProgram>();
  program->mutable_description() = shader.reflection.program;
  VkPipelineShaderStageCreateFlags flags = 0;
  if (NeedsFullSubgroups(shader.reflection))
    flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  for (const v1::Kernel& kernel : program->description().kernels()) {
    ASSIGN_OR_RETURN(program->pipelines_.emplace_back(),
                     CreatePipeline(context, module.get(), kernel, flags));
  }
  return program;
}

}  // namespace acceld::backend::vulkan
