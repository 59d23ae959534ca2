#include "server/compiler/tensor/plan/workspace.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <vector>

#include "base/bytes.h"

namespace acceld::compile::tensor {

void PlaceTemporaries(Plan& plan, uint64_t alignment) {
  std::map<int, size_t> last_use;
  for (size_t step = 0; step < plan.steps.size(); ++step) {
    for (const int buffer : BuffersOf(plan.steps[step])) last_use[buffer] = step;
  }
  std::map<uint64_t, int> live;
  std::vector<bool> placed(plan.places.size());
  for (size_t step = 0; step < plan.steps.size(); ++step) {
    const int written = BuffersOf(plan.steps[step]).back();
    Place& place = plan.places[written];
    if (!plan.IsTemporary(written) || placed[written]) continue;
    placed[written] = true;
    std::erase_if(live, [&](const auto& entry) { return last_use[entry.second] < step; });
    for (const auto& [offset, buffer] : live) {
      if (place.offset + place.bytes <= offset) break;
      place.offset = RoundUp(offset + plan.places[buffer].bytes, alignment);
    }
    live[place.offset] = written;
    plan.workspace_bytes = std::max(plan.workspace_bytes, RoundUp(place.offset + place.bytes, 4));
  }
}

}  // namespace acceld::compile::tensor
