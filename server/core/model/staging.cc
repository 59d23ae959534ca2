#include "server/core/model/staging.h"

#include <utility>

#include "base/status_macros.h"

namespace acceld::core {

Staging::Staging(worker::StagingArea area) : area_(std::move(area)) {
  for (size_t slot = 0; slot < area_.bytes.size() / kSlotBytes; ++slot) {
    free_offsets_[slot % 2].push_back(slot * kSlotBytes);
  }
}

std::shared_ptr<const Staging::Slot> Staging::TryTake(Direction direction, absl::Duration timeout,
                                                      size_t reserve) {
  const absl::MutexLock lock(mutex_);
  std::vector<uint64_t>& stack = free_offsets_[static_cast<size_t>(direction)];
  if (stack.empty() && timeout > absl::ZeroDuration()) returned_.WaitWithTimeout(&mutex_, timeout);
  if (stack.size() <= reserve) return nullptr;
  const uint64_t offset = stack.back();
  stack.pop_back();
  return {new Slot{offset, area_.bytes.data() + offset},
          [self = shared_from_this(), &stack](const Slot* slot) {
            const absl::MutexLock lock(self->mutex_);
            stack.push_back(slot->offset);
            self->returned_.SignalAll();
            delete slot;
          }};
}

absl::StatusOr<std::shared_ptr<const Staging::Slot>> Staging::Take(Direction direction,
                                                                   const Call& call) {
  while (true) {
    if (auto slot = TryTake(direction, Call::kCheckInterval)) return slot;
    RETURN_IF_ERROR(call.Check());
  }
}

}  // namespace acceld::core
