// Something on a device that work uses, and that is released only after that work. The session's
// lock guards it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>

#include "absl/container/inlined_vector.h"
#include "server/core/model/point.h"

namespace acceld::core {

class Device;

struct Resource {
  // Notes that `queue`'s latest operation uses it.
  void NoteUse(TimelineOwner& queue) {
    const uint64_t value = queue.timeline.submitted();
    for (Point& use : uses) {
      if (use.owner.get() == &queue) {
        use.value = value;
        return;
      }
    }
    uses.erase(std::remove_if(uses.begin(), uses.end(), std::mem_fn(&Point::ended)), uses.end());
    uses.push_back({queue.shared_from_this(), value});
  }

  std::shared_ptr<Device> device;
  // The latest use on each queue.
  absl::InlinedVector<Point, 1> uses;
  // Its id counts as one, and so does each mapping, graph and transfer. MemoryManager::Release
  // lowers it.
  uint32_t ref_count = 1;
};

}  // namespace acceld::core
