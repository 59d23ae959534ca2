#include "server/core/model/device.h"

#include <algorithm>

namespace acceld::core {

std::shared_ptr<Queue> Device::Connect(worker::Link link, std::shared_ptr<void> permit,
                                       std::unique_ptr<GpuArbiter::Client> gpu,
                                       TimelineId first_queue) {
  worker_.Connect(std::move(link), std::move(permit));
  gpu_ = std::move(gpu);
  RaiseMemoryLimit();
  AddQueue(wire::kTransferQueue);
  first_queue_ = first_queue;
  return AddQueue(first_queue);
}

void Device::MarkStarted() {
  worker_.MarkStarted();
  ReportGpuUse();
}

Device::Queues Device::Kill(const absl::Status& cause) {
  worker_.Kill(Locate(cause));
  ReportGpuUse();
  return std::exchange(queues_, {});
}

void Device::Disconnect() {
  worker_.Disconnect();
  gpu_ = nullptr;
}

void Device::RaiseMemoryLimit() {
  if (worker_.connected())
    worker_.supervisor()->AllowMemory(max_worker_memory_ + memory_.MaxHostBytes());
}

void Device::ReportGpuUse() {
  if (gpu_ == nullptr) return;
  const auto is_running = [](const auto& entry) { return entry.second->IsRunning(); };
  // A worker that is being killed may still be in a kernel.
  gpu_->SetBusy(!worker_.started() || !lost().ok() || std::ranges::any_of(queues_, is_running));
}

std::shared_ptr<Queue> Device::AddQueue(TimelineId id) {
  worker_.Send(wire::CreateQueue{id});
  return queues_[id] = std::make_shared<Queue>(id, shared_from_this());
}

void Device::RemoveQueue(TimelineId id) {
  queues_.erase(id);
  worker_.Send(wire::DestroyQueue{id});
}

}  // namespace acceld::core
