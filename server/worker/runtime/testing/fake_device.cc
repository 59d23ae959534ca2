#include "server/worker/runtime/testing/fake_device.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "backends/backend.h"
#include "backends/features.h"
#include "base/api/errors.h"
#include "base/bytes.h"
#include "base/status_macros.h"

namespace acceld::worker {
namespace {

using Work = std::function<void()>;

uint32_t& WordAt(const backend::Range& range) {
  return *static_cast<uint32_t*>(backend::PointerTo(range.buffer, range.offset));
}

void CopyBytes(const backend::Copy& copy) {
  std::memcpy(backend::PointerTo(copy.target, copy.target_offset),
              backend::PointerTo(copy.source.buffer, copy.source.offset), copy.source.size);
}

}  // namespace

class FakeDevice::FakeBuffer final : public backend::Buffer {
 public:
  // `owned` is empty for memory that it has imported.
  FakeBuffer(Counts& counts, std::span<char> memory, bool host_visible, std::vector<char> owned)
      : Buffer({.size = memory.size(),
                .host = host_visible ? memory.data() : nullptr,
                .address = std::bit_cast<uint64_t>(memory.data())}),
        counts_(counts),
        owned_(std::move(owned)) {
    counts_.live_bytes += owned_.size();
  }
  ~FakeBuffer() override { counts_.live_bytes -= owned_.size(); }

 private:
  Counts& counts_;
  const std::vector<char> owned_;
};

class FakeDevice::FakeQueue final : public backend::Queue {
 public:
  explicit FakeQueue(FakeDevice& device) : device_(device) { device_.queues_.push_back(this); }
  ~FakeQueue() override { std::erase(device_.queues_, this); }

  // Copies all that `command` views.
  static absl::StatusOr<Work> Prepare(FakeDevice& device, const backend::Command& command) {
    if (const auto* copy = std::get_if<backend::Copy>(&command))
      return [copy = *copy] { CopyBytes(copy); };
    if (const auto* fill = std::get_if<backend::Fill>(&command))
      return
          [fill = *fill] { std::fill_n(&WordAt(fill.range), fill.range.size / 4, fill.pattern); };
    const auto* dispatch = std::get_if<backend::Dispatch>(&command);
    if (dispatch == nullptr || dispatch->kernel == kRefused) return Internal("the driver refuses");
    if (dispatch->kernel == kFaulting) return [&device] { device.lost_ = DeviceLost("a fault"); };
    return [&device, target = dispatch->bindings[0],
            digit = ReadAt<uint32_t>(dispatch->parameters, 0).value_or(0)] {
      WordAt(target) = WordAt(target) * 10 + digit;
      device.nanos_ += kKernelNanos;
    };
  }

  absl::Status Add(Work work) {
    steps_.push_back({std::move(work)});
    return absl::OkStatus();
  }

  // Returns whether there was a step that could run.
  bool RunStep() {
    if (completed_ == signalled_ || !device_.lost_.ok()) return false;
    const Step& step = steps_.front();
    if (step.awaited != nullptr && step.awaited->completed_ < step.value) return false;
    step.work();
    steps_.pop_front();
    return true;
  }

  absl::Status Enqueue(const backend::Command& command) override {
    ASSIGN_OR_RETURN(Work work, Prepare(device_, command));
    return Add(std::move(work));
  }

  absl::Status EnqueueWait(const Queue& other, uint64_t value) override {
    const auto& awaited = static_cast<const FakeQueue&>(other);
    CHECK_GE(awaited.signalled_, value);
    steps_.push_back({[] {}, &awaited, value});
    return absl::OkStatus();
  }

  absl::Status Signal(uint64_t value) override {
    CHECK_GT(value, signalled_);
    signalled_ = value;
    ++device_.counts_.signals;
    return Add([this, value] { completed_ = value; });
  }

  absl::Status EnqueueTimestamp() override {
    return Add([this] { timestamps_.push_back(device_.nanos_); });
  }

  absl::StatusOr<int64_t> TakeTimestamp() override {
    CHECK(!timestamps_.empty());
    const int64_t oldest = timestamps_.front();
    timestamps_.pop_front();
    return oldest;
  }

  absl::StatusOr<uint64_t> Completed() override {
    RETURN_IF_ERROR(device_.lost_);
    return completed_;
  }

  absl::StatusOr<uint64_t> Wait(uint64_t value, absl::Duration) override {
    if (completed_ < value) device_.Run();
    return Completed();
  }

 private:
  struct Step {
    Work work;
    const FakeQueue* awaited = nullptr;
    uint64_t value = 0;
  };

  FakeDevice& device_;
  std::deque<Step> steps_;
  std::deque<int64_t> timestamps_;
  uint64_t signalled_ = 0;
  uint64_t completed_ = 0;
};

class FakeDevice::FakeGraph final : public backend::Graph {
 public:
  FakeGraph(FakeDevice& device, size_t size) : device_(device), nodes_(size) {}

  absl::Status EnqueueOn(backend::Queue& queue) override {
    ++device_.counts_.graph_runs;
    for (const Work& node : nodes_) RETURN_IF_ERROR(static_cast<FakeQueue&>(queue).Add(node));
    return absl::OkStatus();
  }

  bool Replace(size_t index, const backend::Command& command) override {
    const auto work = FakeQueue::Prepare(device_, command);
    if (work.ok()) nodes_[index] = *work;
    return work.ok();
  }

 private:
  FakeDevice& device_;
  std::vector<Work> nodes_;
};

void FakeDevice::Run() {
  while (std::any_of(queues_.rbegin(), queues_.rend(), std::mem_fn(&FakeQueue::RunStep))) {
  }
}

absl::StatusOr<std::unique_ptr<backend::Buffer>> FakeDevice::Allocate(uint64_t size,
                                                                      v1::MemoryType type) {
  const uint64_t available = options_.capacity - counts_.live_bytes;
  if (size > available) return DriverOutOfMemory(size, available);
  ++counts_.allocations;
  std::vector<char> garbage(size, 'x');
  const std::span<char> memory = garbage;
  return std::make_unique<FakeBuffer>(counts_, memory, type != v1::MEMORY_TYPE_DEVICE_LOCAL,
                                      std::move(garbage));
}

std::unique_ptr<backend::Buffer> FakeDevice::ImportHostMemory(std::span<char> memory) {
  if (!options_.imports_host_memory) return nullptr;
  return std::make_unique<FakeBuffer>(counts_, memory, true, std::vector<char>());
}

absl::StatusOr<std::unique_ptr<backend::Queue>> FakeDevice::CreateQueue() {
  return std::make_unique<FakeQueue>(*this);
}

std::unique_ptr<backend::Graph> FakeDevice::CreateGraph(
    std::span<const backend::Command> commands) {
  auto graph = std::make_unique<FakeGraph>(*this, commands.size());
  for (size_t index = 0; index < commands.size(); ++index) {
    if (!graph->Replace(index, commands[index])) return nullptr;
  }
  return graph;
}

absl::Status FakeDevice::EnqueueGemm(backend::Queue& queue, const backend::Gemm& gemm) {
  return static_cast<FakeQueue&>(queue).Add(
      [gemm] { WordAt(gemm.c) = WordAt(gemm.a) * WordAt(gemm.b); });
}

}  // namespace acceld::worker
