#include "server/worker/runtime/commands/recording.h"

#include <variant>

#include "base/api/errors.h"

namespace acceld::worker {

absl::Status Recording::Enqueue(const backend::Command& command) {
  if (auto* dispatch = std::get_if<backend::Dispatch>(&commands_.emplace_back(command)))
    viewed_.emplace_back(*dispatch).Attach(*dispatch);
  return absl::OkStatus();
}

absl::StatusOr<backend::Range> Recording::Stage(std::string_view bytes, uint32_t alignment) {
  if (constants_ == nullptr) return Unsupported("the bytes would have to outlive the replay");
  return constants_->Stage(bytes, alignment, UINT64_MAX);
}

}  // namespace acceld::worker
