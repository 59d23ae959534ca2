#include "server/core/validation/shared_arguments.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>

#include "base/api/errors.h"

namespace acceld::core {
namespace {

// Whether a binding that is not read-only is written. Backends look through the code of shaders.
// OpenCL has only declarations, and so has Slang where a binding can be a pointer.
bool KnowsWrites(const v1::Device& device, const v1::Program& program, const v1::Kernel& kernel) {
  if (kernel.whole_device()) return true;
  const bool may_be_pointer =
      program.target() != v1::KERNEL_FORMAT_UNSPECIFIED && device.device_addresses();
  return !may_be_pointer && std::ranges::count(device.kernel_formats(), v1::KERNEL_FORMAT_GLSL) > 0;
}

}  // namespace

absl::StatusOr<std::vector<wire::Range>> ProtectShared(const SharedArguments& shared,
                                                       const v1::Device& device,
                                                       const v1::Program& program,
                                                       const v1::Kernel& kernel,
                                                       PackedLaunch& packed) {
  const bool knows_writes = KnowsWrites(device, program, kernel);
  for (size_t i = 0; const v1::Binding& binding : kernel.bindings()) {
    const BufferId buffer = packed.bindings[i++].buffer;
    if (!knows_writes || binding.read_only() || !shared.contains(buffer)) continue;
    return InvalidArgument("buffer ", buffer, " is shared, and so read-only, but kernel ",
                           kernel.name(), " writes \"", binding.name(), "\"; give it a copy");
  }
  // By where they begin. The worker gives a copy to every argument that begins there.
  std::map<std::pair<BufferId, uint64_t>, uint64_t> sizes;
  for (auto& [range, mode] : packed.accesses) {
    const auto entry = shared.find(range.buffer);
    if (entry == shared.end() || mode == wire::Access::Mode::kRead) continue;
    mode = wire::Access::Mode::kRead;
    if (!entry->second && range.size > 0) sizes[{range.buffer, range.offset}];
  }
  for (const auto& [range, mode] : packed.accesses) {
    if (const auto size = sizes.find({range.buffer, range.offset}); size != sizes.end())
      size->second = std::max(size->second, range.size);
  }
  std::vector<wire::Range> copies;
  copies.reserve(sizes.size());
  for (const auto& [start, size] : sizes) copies.push_back({start.first, start.second, size});
  return copies;
}

}  // namespace acceld::core
