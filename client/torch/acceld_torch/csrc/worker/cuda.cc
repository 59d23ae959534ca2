// Built only against a PyTorch that has CUDA.
#include <ATen/Context.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/cuda/CUDAGraph.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/zeros.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/cuda/CUDAPluggableAllocator.h>

#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <string>

#include "worker/accelerator.h"
#include "worker/workspace.h"

namespace acceld_torch::worker {
namespace {

namespace pluggable = torch::cuda::CUDAPluggableAllocator;

class CudaAllocator final : public pluggable::CUDAPluggableAllocator {
 public:
  explicit CudaAllocator(Workspace& workspace)
      : CUDAPluggableAllocator(
            [&workspace](size_t size, int, cudaStream_t) { return workspace.Allocate(size); },
            [&workspace](void* memory, size_t, int, cudaStream_t) { workspace.Free(memory); }) {}

  // The most that cuDNN's benchmark asks for. It asks for less if that is refused.
  void cacheInfo(c10::DeviceIndex /*device*/, size_t* largest) override {
    *largest = size_t{2} << 30;
  }
};

class CudaRecording final : public Recording {
 public:
  void Replay() override { graph.replay(); }

  at::cuda::CUDAGraph graph;
};

// In its debug mode, PyTorch warns of each wait for the device.
class WaitDetector final : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override {
    has_waited |= warning.msg().find("synchronizing") != std::string::npos;
  }

  bool has_waited = false;
};

class Cuda final : public Accelerator {
 public:
  Cuda(Workspace& workspace, c10::Device device)
      : workspace_(workspace),
        device_(device),
        allocator_(std::make_shared<CudaAllocator>(workspace)) {
    pluggable::changeCurrentAllocator(allocator_);
    c10::SetAllocator(c10::kCUDA, allocator_.get(), /*priority=*/1);
    at::globalContext().lazyInitDevice(c10::kCUDA);
    c10::cuda::set_device(device.index());
  }

  c10::Device device() const override { return device_; }
  c10::Allocator* allocator() const override { return allocator_.get(); }

  void UseStream(void* stream) override {
    if (stream == stream_) return;
    Synchronize();
    c10::cuda::setCurrentCUDAStream(
        c10::cuda::getStreamFromExternal(static_cast<cudaStream_t>(stream), device_.index()));
    // cuBLAS keeps memory for each stream. It must take that now, and not in the place of a result.
    const at::Tensor square = at::zeros({16, 16}, at::TensorOptions(device_).dtype(c10::kFloat));
    at::addmm(square[0], at::mm(square, square), square);
    stream_ = stream;
  }

  // A fault is the worker's to report.
  void Synchronize() override {
    try {
      c10::cuda::device_synchronize();
    } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch)
    }
  }

  bool Rehearse(const std::function<void()>& work) override {
    WaitDetector detector;
    const c10::WarningUtils::WarningHandlerGuard handler(&detector);
    c10::cuda::warning_state().set_sync_debug_mode(c10::cuda::SyncDebugMode::L_WARN);
    const auto restore = c10::make_scope_exit([] {
      c10::cuda::warning_state().set_sync_debug_mode(c10::cuda::SyncDebugMode::L_DISABLED);
    });
    work();
    return !detector.has_waited;
  }

  std::unique_ptr<Recording> Record(const std::function<void()>& work) override {
    auto recording = std::make_unique<CudaRecording>();
    const at::Generator& generator = at::cuda::detail::getDefaultCUDAGenerator(device_.index());
    const at::Tensor state = generator.get_state();
    try {
      // Relaxed, since the workspace may grow meanwhile and another thread polls events.
      recording->graph.capture_begin({0, 0}, cudaStreamCaptureModeRelaxed);
      bool is_whole = true;
      try {
        const Workspace::ForRecording heap(workspace_);
        work();
      } catch (const std::exception&) {
        is_whole = false;
      }
      recording->graph.capture_end();
      if (is_whole) return recording;
    } catch (const c10::Error&) {
      // The generator's state still counts as being recorded.
      at::Generator fresh = at::cuda::detail::createCUDAGenerator(device_.index());
      fresh.set_state(state);
      at::Generator(generator).graphsafe_set_state(fresh);
    }
    return nullptr;
  }

 private:
  Workspace& workspace_;
  const c10::Device device_;
  const std::shared_ptr<CudaAllocator> allocator_;
  void* stream_ = nullptr;
};

}  // namespace

std::unique_ptr<Accelerator> StartCuda(Workspace& workspace, c10::Device device) {
  return std::make_unique<Cuda>(workspace, device);
}

}  // namespace acceld_torch::worker
