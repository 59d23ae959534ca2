// Commands, with all that they view. Belongs to the worker's main thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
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
  absl::Status Enqueue(const backend::Gemm& gemm) override {
    products_.emplace_back(commands_.size(), gemm);
    return absl::OkStatus();
  }
  absl::StatusOr<backend::Range> Stage(std::string_view bytes, uint32_t alignment) override;

  const std::vector<backend::Command>& commands() const { return commands_; }
  // The library's work, which no graph can hold. Each has the number of commands before it.
  const std::vector<std::pair<size_t, backend::Gemm>>& products() const { return products_; }

 private:
  HostArena* const constants_;
  std::vector<backend::Command> commands_;
  std::vector<std::pair<size_t, backend::Gemm>> products_;
  std::deque<std::pair<std::string, std::vector<backend::Range>>> viewed_;
};

}  // namespace acceld::worker
