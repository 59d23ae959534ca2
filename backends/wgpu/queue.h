// A queue with a thread of its own, since wgpu passes bytes to and from the host only by waiting.
#pragma once

#include <cstdint>
#include <variant>

#include "absl/status/status.h"
#include "backends/backend.h"
#include "backends/host/task_queue.h"
#include "backends/images.h"
#include "backends/wgpu/api.h"
#include "backends/wgpu/program.h"
#include "backends/wgpu/recorder.h"
#include "backends/wgsl/rules.h"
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
    const auto& program = *static_cast<const WgpuProgram*>(dispatch->program);
    RETURN_IF_ERROR(wgsl::CheckImages(program.pipeline(dispatch->kernel).declared, *dispatch));
    Record([this, launch = *dispatch, storage = DispatchStorage(*dispatch)]() mutable {
      storage.Attach(launch);
      return recorder_.Stage(launch);
    });
    return absl::OkStatus();
  }

  void Enqueue(const ImageTransfer& transfer) {
    Record([this, transfer] { return recorder_.Transfer(transfer); });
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
