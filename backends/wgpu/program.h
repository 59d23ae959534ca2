// A shader module's compute pipelines.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"
#include "backends/shaders/spirv.h"
#include "backends/wgpu/api.h"

namespace acceld::backend::wgpu {

inline constexpr shaders::SpirvRules kSpirvRules{.web = true};

struct Pipeline {
  // One for each group up to the highest; those between may be empty.
  std::vector<Owned<WGPUBindGroupLayout>> groups;
  Owned<WGPUComputePipeline> handle;
  // To wgpu a binding is written if it is declared so, whatever the kernel does.
  v1::Kernel declared;
};

// The first step of WgpuProgram::Load alone: naga parses and validates `code`.
absl::Status CheckModule(const Context& context, const v1::ProgramSource& source,
                         std::string_view code);

class WgpuProgram final : public Program {
 public:
  // `code` is WGSL if the source is, and otherwise SPIR-V.
  static absl::StatusOr<std::unique_ptr<Program>> Load(const Context& context,
                                                       const v1::ProgramSource& source,
                                                       std::string_view code);

  const Pipeline& pipeline(uint32_t kernel) const { return pipelines_[kernel]; }

 private:
  std::vector<Pipeline> pipelines_;
};

}  // namespace acceld::backend::wgpu
