// Commands as a secondary command buffer that is recorded once and submitted often.
#pragma once

#include <memory>
#include <span>

#include "backends/backend.h"
#include "backends/vulkan/context.h"
#include "backends/vulkan/descriptors.h"

namespace acceld::backend::vulkan {

// Null if the driver refuses. `placeholder` is as for a DescriptorArena.
std::unique_ptr<Graph> RecordGraph(const Context& context, DescriptorSupplies& supplies,
                                   std::span<const Command> commands);

}  // namespace acceld::backend::vulkan
