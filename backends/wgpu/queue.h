// A queue with a thread of its own, since wgpu passes bytes to and from the host only by waiting.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "backends/backend.h"
#include "backends/host/task_queue.h"
#include "backends/wgpu/api.h"
#include "backends/wgpu/recorder.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::wgpu {

class WgpuQueue final : public host::TaskQueue {
 public:
  WgpuQueue(const Context& context, Device& device, const Program& mover)
      : recorder_(context, device, mover) {}

  absl::Status Enqueue(const Command& command) override {
    const auto* dispatch = std::get_if<Dispatch>(&command);
    if (dispatch == nullptr) {
      Record([this, command] { return recorder_.Stage(command); });
      return absl::OkStatus();
    }
    // Here a refusal fails only this launch.
    RETURN_IF_ERROR(Recorder::CheckSize(*dispatch));
    Record(
        [this, launch = *dispatch, parameters = std::string(dispatch->parameters),
         bindings = std::vector(dispatch->bindings.begin(), dispatch->bindings.end())]() mutable {
          launch.parameters = parameters;
          launch.bindings = bindings;
          return recorder_.Stage(launch);
        });
    return absl::OkStatus();
  }

  absl::Status Signal(uint64_t value) override {
    Record([this] {
      const absl::Status status = recorder_.Finish();
      return status.ok() ? status : DeviceLost(status.message());
    });
    return TaskQueue::Signal(value);
  }

 private:
  Recorder recorder_;
};

}  // namespace acceld::backend::wgpu
