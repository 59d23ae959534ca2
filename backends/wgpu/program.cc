#include "backends/wgpu/program.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "acceld/v1/device.pb.h"
#include "backends/handle.h"
#include "backends/kernel_support.h"
#include "backends/shaders/compiler.h"
#include "backends/shaders/spirv.h"
#include "backends/wgpu/bind_groups.h"
#include "backends/wgsl/reflection.h"
#include "backends/wgsl/remainders.h"
#include "backends/wgsl/rules.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::wgpu {
namespace {

struct Module {
  Owned<WGPUShaderModule> handle;
  wgsl::WgslModule contents;
};

// To pass an object that wgpu has refused to another of its calls would abort the process.
absl::Status CheckBuild(std::string_view name) {
  const absl::Status status = TakeError();
  return absl::IsInvalidArgument(status) ? CompileFailed(name, status.message()) : status;
}

absl::StatusOr<Owned<WGPUShaderModule>> CreateModule(const Context& context, std::string_view name,
                                                     const WGPUChainedStruct& code) {
  const WGPUShaderModuleDescriptor descriptor{&code, View(name)};
  auto handle = Own(context.wgpuDeviceCreateShaderModule(context.device.get(), &descriptor),
                    context.wgpuShaderModuleRelease);
  RETURN_IF_ERROR(CheckBuild(name));
  return handle;
}

absl::StatusOr<Module> FromWgsl(const Context& context, const v1::ProgramSource& source,
                                std::string_view text) {
  RETURN_IF_ERROR(wgsl::CheckIsText(source.name(), text));
  const auto create = [&](std::string_view wgsl) {
    const WGPUShaderSourceWGSL code{{.sType = WGPUSType_ShaderSourceWGSL}, View(wgsl)};
    return CreateModule(context, source.name(), code.chain);
  };
  Module module;
  ASSIGN_OR_RETURN(module.handle, create(text));
  ASSIGN_OR_RETURN(
      const std::string expanded,
      wgsl::ExpandRemainders(text, [&](std::string_view trial) { return create(trial).ok(); }));
  if (expanded != text) {
    ASSIGN_OR_RETURN(module.handle, create(expanded));
  }
  ASSIGN_OR_RETURN(module.contents, wgsl::ReflectWgsl(source, text));
  return module;
}

absl::StatusOr<Module> FromSpirv(const Context& context, const v1::ProgramSource& source,
                                 std::string_view spirv) {
  ASSIGN_OR_RETURN(shaders::Shader shader, shaders::ReadShader(source.name(), spirv, kSpirvRules));
  const WGPUShaderSourceSPIRV code{{.sType = WGPUSType_ShaderSourceSPIRV},
                                   static_cast<uint32_t>(shader.words.size()),
                                   shader.words.data()};
  ASSIGN_OR_RETURN(auto handle, CreateModule(context, source.name(), code.chain));
  return Module{std::move(handle),
                {std::move(shader.reflection.program), std::move(shader.reflection.declared)}};
}

absl::StatusOr<Module> ReadModule(const Context& context, const v1::ProgramSource& source,
                                  std::string_view code) {
  return (source.format() == v1::KERNEL_FORMAT_WGSL ? FromWgsl : FromSpirv)(context, source, code);
}

absl::Status CheckNeeds(const WGPULimits& limits, const v1::Kernel& kernel) {
  if (kernel.static_shared_bytes() > limits.maxComputeWorkgroupStorageSize) {
    return Unsupported("kernel ", kernel.name(), " has ", kernel.static_shared_bytes(),
                       " bytes of workgroup memory; the limit is ",
                       limits.maxComputeWorkgroupStorageSize);
  }
  for (const v1::Binding& binding : kernel.bindings()) {
    if (binding.set() < limits.maxBindGroups) continue;
    return Unsupported("\"", binding.name(), "\" is in group ", binding.set(),
                       ", but the device has ", limits.maxBindGroups);
  }
  return absl::OkStatus();
}

absl::StatusOr<Pipeline> CreatePipeline(const Context& context, std::string_view name,
                                        const Module& module, const v1::Kernel& kernel) {
  RETURN_IF_ERROR(WithContext(CheckNeeds(context.limits, kernel), name));
  Pipeline pipeline;
  ASSIGN_OR_RETURN(pipeline.groups, CreateGroupLayouts(context, kernel));
  pipeline.declared = kernel;
  RETURN_IF_ERROR(CheckBuild(name));
  std::vector<WGPUBindGroupLayout> groups(pipeline.groups.size());
  std::ranges::transform(pipeline.groups, groups.begin(),
                         [](const auto& group) { return group.get(); });
  const WGPUPushConstantRange range{WGPUShaderStage_Compute, 0, kernel.parameter_bytes()};
  const WGPUPipelineLayoutExtras extras{
      {.sType = Standard(WGPUSType_PipelineLayoutExtras)}, range.end > 0 ? 1U : 0U, &range};
  const WGPUPipelineLayoutDescriptor arguments{&extras.chain, {}, groups.size(), groups.data()};
  const auto layout = Own(context.wgpuDeviceCreatePipelineLayout(context.device.get(), &arguments),
                          context.wgpuPipelineLayoutRelease);
  RETURN_IF_ERROR(CheckBuild(name));

  std::vector<WGPUConstantEntry> constants;
  constants.reserve(module.contents.overrides.size());
  for (const auto& [key, value] : module.contents.overrides)
    constants.push_back({nullptr, View(key), value});
  const WGPUComputePipelineDescriptor descriptor{
      .layout = layout.get(),
      .compute = {nullptr, module.handle.get(), View(kernel.name()), constants.size(),
                  constants.data()}};
  pipeline.handle = Own(context.wgpuDeviceCreateComputePipeline(context.device.get(), &descriptor),
                        context.wgpuComputePipelineRelease);
  RETURN_IF_ERROR(CheckBuild(name));
  return pipeline;
}

}  // namespace

absl::Status CheckModule(const Context& context, const v1::ProgramSource& source,
                         std::string_view code) {
  return ReadModule(context, source, code).status();
}

absl::StatusOr<std::unique_ptr<Program>> WgpuProgram::Load(const Context& context,
                                                           const v1::ProgramSource& source,
                                                           std::string_view code) {
  ASSIGN_OR_RETURN(const Module module, ReadModule(context, source, code));
  auto program = std::make_unique<WgpuProgram>();
  program->mutable_description() = module.contents.program;
  program->pipelines_.resize(module.contents.program.kernels_size());
  RETURN_IF_ERROR(PrepareKernels(program->mutable_description(), [&](int index, const v1::Kernel&) {
    ASSIGN_OR_RETURN(
        program->pipelines_[index],
        CreatePipeline(context, source.name(), module, module.contents.declared.kernels(index)));
    return absl::OkStatus();
  }));
  return program;
}

}  // namespace acceld::backend::wgpu
