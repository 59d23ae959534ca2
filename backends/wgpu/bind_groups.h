// A kernel's bindings as wgpu's bind groups. Belongs to one thread.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"
#include "backends/wgpu/api.h"
#include "base/api/images.h"

namespace acceld::backend::wgpu {

// One for each group up to the highest. TakeError tells whether wgpu has refused any.
absl::StatusOr<std::vector<Owned<WGPUBindGroupLayout>>> CreateGroupLayouts(
    const Context& context, const v1::Kernel& kernel);

class GroupMaker {
 public:
  explicit GroupMaker(const Context& context) : context_(context) {}

  absl::StatusOr<Owned<WGPUBindGroup>> Create(const Dispatch& dispatch, uint32_t set,
                                              WGPUBindGroupLayout layout);

 private:
  WGPUSampler SamplerFor(const SamplerState& state);

  const Context& context_;
  std::map<SamplerState, Owned<WGPUSampler>> samplers_;
};

}  // namespace acceld::backend::wgpu
