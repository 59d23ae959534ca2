// Commands, with all that they view. Belongs to the worker's main thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "backends/features.h"
#include "server/compiler/composite.h"
#include "server/worker/runtime/memory/host_arena.h"

namespace acceld::worker {

class Recording final : public compile::CommandSink {
 public:
  // Without `constants`, Stage fails.
  explicit Recording(HostArena* constants) : constants_(constants) {}

  absl::Status Enqueue(const backend::Command& command) override;
  absl::Status Enqueue(const backend::LibraryCall& call) override {
    library_calls_.emplace_back(commands_.size(), call);
    return absl::OkStatus();
  }
  absl::StatusOr<backend::Range> Stage(std::string_view bytes, uint32_t alignment) override;

  const std::vector<backend::Command>& commands() const { return commands_; }
  // No graph can contain these. Each has the number of commands before it.
  const std::vector<std::pair<size_t, backend::LibraryCall>>& library_calls() const {
    return library_calls_;
  }

 private:
  HostArena* const constants_;
  std::vector<backend::Command> commands_;
  std::vector<std::pair<size_t, backend::LibraryCall>> library_calls_;
  std::deque<backend::DispatchStorage> viewed_;
};

}  // namespace acceld::worker
