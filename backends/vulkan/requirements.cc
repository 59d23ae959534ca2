#include "backends/vulkan/requirements.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include "acceld/v1/program.pb.h"
#include "base/api/extent.h"

#define SPV_ENABLE_UTILITY_CODE
#include <glslang/SPIRV/spirv.hpp11>
#include <tuple>

#include "backends/vulkan/program.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::vulkan {
namespace {

// Extensions that are part of Vulkan 1.2, or whose use the capabilities below decide.
constexpr auto kSpirvExtensions = std::to_array<std::string_view>({
    "SPV_EXT_descriptor_indexing",
    "SPV_EXT_physical_storage_buffer",
    "SPV_EXT_shader_atomic_float_add",
    "SPV_KHR_16bit_storage",
    "SPV_KHR_8bit_storage",
    "SPV_KHR_compute_shader_derivatives",
    "SPV_KHR_cooperative_matrix",
    "SPV_KHR_float_controls",
    "SPV_KHR_integer_dot_product",
    "SPV_KHR_physical_storage_buffer",
    "SPV_KHR_storage_buffer_storage_class",
    "SPV_KHR_variable_pointers",
    "SPV_KHR_vulkan_memory_model",
});

// Those of images, and of arrays of bindings.
VkBool32 HasImageCapability(const Adapter& adapter, spv::Capability capability) {
  using enum spv::Capability;
  const VkPhysicalDeviceFeatures& core = adapter.features.features;
  const VkPhysicalDeviceVulkan12Features& newer = adapter.features12;
  switch (capability) {
    // Every device has these. A kernel that uses the first four is refused for its bindings.
    case Sampled1D:
    case Image1D:
    case SampledBuffer:
    case ImageBuffer:
    case ImageQuery:
    case ShaderNonUniform:
    case DerivativeControl:
    case StorageImageExtendedFormats:
      return VK_TRUE;
    case ComputeDerivativeGroupQuadsKHR:
      return adapter.derivatives.computeDerivativeGroupQuads;
    case ComputeDerivativeGroupLinearKHR:
      return adapter.derivatives.computeDerivativeGroupLinear;
    case SampledCubeArray:
    case ImageCubeArray:
      return core.imageCubeArray;
    case ImageGatherExtended:
      return core.shaderImageGatherExtended;
    case MinLod:
      return core.shaderResourceMinLod;
    case StorageImageReadWithoutFormat:
      return core.shaderStorageImageReadWithoutFormat;
    case StorageImageWriteWithoutFormat:
      return core.shaderStorageImageWriteWithoutFormat;
    case UniformBufferArrayDynamicIndexing:
      return core.shaderUniformBufferArrayDynamicIndexing;
    case StorageBufferArrayDynamicIndexing:
      return core.shaderStorageBufferArrayDynamicIndexing;
    case SampledImageArrayDynamicIndexing:
      return core.shaderSampledImageArrayDynamicIndexing;
    case StorageImageArrayDynamicIndexing:
      return core.shaderStorageImageArrayDynamicIndexing;
    case RuntimeDescriptorArray:
      return newer.runtimeDescriptorArray;
    case UniformBufferArrayNonUniformIndexing:
      return newer.shaderUniformBufferArrayNonUniformIndexing;
    case StorageBufferArrayNonUniformIndexing:
      return newer.shaderStorageBufferArrayNonUniformIndexing;
    case SampledImageArrayNonUniformIndexing:
      return newer.shaderSampledImageArrayNonUniformIndexing;
    case StorageImageArrayNonUniformIndexing:
      return newer.shaderStorageImageArrayNonUniformIndexing;
    default:
      return VK_FALSE;
  }
}

// Non-zero if the device has it.
uint32_t HasCapability(const Adapter& a, spv::Capability capability) {
  using enum spv::Capability;
  const uint32_t subgroup = a.properties11.subgroupSupportedOperations;
  switch (capability) {
    case Matrix:
    case Shader:
      return 1;
    case Float16:
      return a.features12.shaderFloat16;
    case Float64:
      return a.features.features.shaderFloat64;
    case Int8:
      return a.features12.shaderInt8;
    case Int16:
      return a.features.features.shaderInt16;
    case Int64:
      return a.features.features.shaderInt64;
    case Int64Atomics:
      return a.features12.shaderBufferInt64Atomics;
    case AtomicFloat32AddEXT:
      return a.float_atomics.shaderBufferFloat32AtomicAdd;
    case AtomicFloat64AddEXT:
      return a.float_atomics.shaderBufferFloat64AtomicAdd;
    case StorageBuffer8BitAccess:
      return a.features12.storageBuffer8BitAccess;
    case UniformAndStorageBuffer8BitAccess:
      return a.features12.uniformAndStorageBuffer8BitAccess;
    case StoragePushConstant8:
      return a.features12.storagePushConstant8;
    case StorageBuffer16BitAccess:
      return a.features11.storageBuffer16BitAccess;
    case UniformAndStorageBuffer16BitAccess:
      return a.features11.uniformAndStorageBuffer16BitAccess;
    case StoragePushConstant16:
      return a.features11.storagePushConstant16;
    case PhysicalStorageBufferAddresses:
      return a.features12.bufferDeviceAddress;
    case VariablePointers:
      return a.features11.variablePointers;
    case VariablePointersStorageBuffer:
      return a.features11.variablePointersStorageBuffer;
    case VulkanMemoryModel:
      return a.features12.vulkanMemoryModel;
    case VulkanMemoryModelDeviceScope:
      return a.features12.vulkanMemoryModelDeviceScope;
    case CooperativeMatrixKHR:
      return Volume(a.cooperative_matrix) > 0;
    case DotProduct:
    case DotProductInputAll:
    case DotProductInput4x8Bit:
    case DotProductInput4x8BitPacked:
      return a.features13.shaderIntegerDotProduct;
    case DenormPreserve:
      return a.properties12.shaderDenormPreserveFloat16 |
             a.properties12.shaderDenormPreserveFloat32;
    case RoundingModeRTE:
      return a.properties12.shaderRoundingModeRTEFloat32;
    case SignedZeroInfNanPreserve:
      return a.properties12.shaderSignedZeroInfNanPreserveFloat32;
    case GroupNonUniform:
      return subgroup & VK_SUBGROUP_FEATURE_BASIC_BIT;
    case GroupNonUniformVote:
      return subgroup & VK_SUBGROUP_FEATURE_VOTE_BIT;
    case GroupNonUniformArithmetic:
      return subgroup & VK_SUBGROUP_FEATURE_ARITHMETIC_BIT;
    case GroupNonUniformBallot:
      return subgroup & VK_SUBGROUP_FEATURE_BALLOT_BIT;
    case GroupNonUniformShuffle:
      return subgroup & VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
    case GroupNonUniformShuffleRelative:
      return subgroup & VK_SUBGROUP_FEATURE_SHUFFLE_RELATIVE_BIT;
    case GroupNonUniformClustered:
      return subgroup & VK_SUBGROUP_FEATURE_CLUSTERED_BIT;
    case GroupNonUniformQuad:
      return subgroup & VK_SUBGROUP_FEATURE_QUAD_BIT;
    default:
      return HasImageCapability(a, capability);
  }
}

absl::Status CheckLimits(const v1::Kernel& kernel, const VkPhysicalDeviceLimits& limits) {
  const auto check = [&](std::string_view what, uint64_t value, uint64_t limit) {
    if (value <= limit) return absl::OkStatus();
    return InvalidArgument("kernel ", kernel.name(), " has ", value, " ", what, "; the limit is ",
                           limit);
  };
  const Extent block = ToExtent(kernel.block());
  if (Volume(block) == 0)
    return InvalidArgument("kernel ", kernel.name(), " has an empty workgroup");
  RETURN_IF_ERROR(
      check("threads in a workgroup", Volume(block), limits.maxComputeWorkGroupInvocations));
  for (size_t axis = 0; axis < block.size(); ++axis) {
    RETURN_IF_ERROR(
        check("threads along one axis", block[axis], limits.maxComputeWorkGroupSize[axis]));
  }
  RETURN_IF_ERROR(check("bytes of workgroup memory", kernel.static_shared_bytes(),
                        limits.maxComputeSharedMemorySize));
  RETURN_IF_ERROR(
      check("bytes of push constants", kernel.parameter_bytes(), limits.maxPushConstantsSize));
  RETURN_IF_ERROR(check("bindings", kernel.bindings_size(), kMaxBindings));
  const auto count = [&](VkDescriptorType type) {
    return std::ranges::count(kernel.bindings(), type, DescriptorType);
  };
  const auto combined = count(VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER);
  for (const auto& [what, number, limit] :
       {std::tuple("uniform buffers", count(VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER),
                   limits.maxPerStageDescriptorUniformBuffers),
        {"storage buffers", count(VK_DESCRIPTOR_TYPE_STORAGE_BUFFER),
         limits.maxPerStageDescriptorStorageBuffers},
        {"storage images", count(VK_DESCRIPTOR_TYPE_STORAGE_IMAGE),
         limits.maxPerStageDescriptorStorageImages},
        {"sampled images", count(VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE) + combined,
         limits.maxPerStageDescriptorSampledImages},
        {"samplers", count(VK_DESCRIPTOR_TYPE_SAMPLER) + combined,
         limits.maxPerStageDescriptorSamplers}}) {
    RETURN_IF_ERROR(check(what, number, limit));
  }
  for (const v1::Binding& binding : kernel.bindings()) {
    RETURN_IF_ERROR(
        check("descriptor sets", uint64_t{binding.set()} + 1, limits.maxBoundDescriptorSets));
    // Drivers keep a table as long as the highest number.
    RETURN_IF_ERROR(check("as a binding number", binding.binding(), 65535));
  }
  return absl::OkStatus();
}

}  // namespace

bool NeedsFullSubgroups(const shaders::Reflection& shader) {
  return std::ranges::count(shader.capabilities,
                            static_cast<uint32_t>(spv::Capability::CooperativeMatrixKHR)) > 0;
}

absl::Status CheckModule(const shaders::Reflection& shader, const Adapter& adapter) {
  for (const uint32_t number : shader.capabilities) {
    const auto capability = spv::Capability{number};
    if (HasCapability(adapter, capability) == 0) {
      return Unsupported("the SPIR-V capability ", spv::CapabilityToString(capability),
                         " is not available");
    }
  }
  for (const std::string& extension : shader.extensions) {
    const bool debug_info = extension == "SPV_KHR_non_semantic_info" && adapter.IsVulkan13();
    if (!debug_info && std::ranges::find(kSpirvExtensions, extension) == kSpirvExtensions.end()) {
      return Unsupported("the SPIR-V extension ", extension, " is not available");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckKernel(const shaders::Reflection& shader, const v1::Kernel& kernel,
                         const Adapter& adapter) {
  RETURN_IF_ERROR(CheckLimits(kernel, adapter.limits()));
  const uint32_t subgroup = adapter.properties11.subgroupSize;
  if (NeedsFullSubgroups(shader) && kernel.block().x() % subgroup != 0) {
    return InvalidArgument("kernel ", kernel.name(), " has cooperative matrices, so its ",
                           kernel.block().x(), " threads along x must be a multiple of ", subgroup);
  }
  return absl::OkStatus();
}

}  // namespace acceld::backend::vulkan
