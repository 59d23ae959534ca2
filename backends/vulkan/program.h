// A shader module's compute pipelines.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"
#include "backends/images.h"
#include "backends/shaders/spirv.h"
#include "backends/vulkan/context.h"

namespace acceld::backend::vulkan {

struct Pipeline {
  // One for each set up to the highest; those between may be empty.
  std::vector<Owned<VkDescriptorSetLayout>> owned_set_layouts;
  std::vector<VkDescriptorSetLayout> set_layouts;
  Owned<VkPipelineLayout> layout;
  Owned<VkPipeline> pipeline;
};

// What a shader may use on that device.
shaders::SpirvRules RulesOf(const Context& context);

class VulkanProgram final : public Program {
 public:
  // `code` is from shaders::CompileShader.
  static absl::StatusOr<std::unique_ptr<Program>> Load(const Context& context,
                                                       const v1::ProgramSource& source,
                                                       std::string_view code);

  const Pipeline& pipeline(uint32_t kernel) const { return pipelines_[kernel]; }

 private:
  std::vector<Pipeline> pipelines_;
};

inline VkDescriptorType DescriptorType(const v1::Binding& binding) {
  switch (binding.type()) {
    case v1::Binding::TYPE_UNIFORM:
      return VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER;
    case v1::Binding::TYPE_SAMPLER:
      return VK_DESCRIPTOR_TYPE_SAMPLER;
    case v1::Binding::TYPE_IMAGE:
      if (IsStorageImage(binding)) return VK_DESCRIPTOR_TYPE_STORAGE_IMAGE;
      return binding.image().combined() ? VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER
                                        : VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE;
    default:
      return VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
  }
}

}  // namespace acceld::backend::vulkan
