#include <c10/core/CPUAllocator.h>

#include <cstddef>
#include <memory>

#include "worker/accelerator.h"
#include "worker/workspace.h"

namespace acceld_torch::worker {
namespace {

class Cpu final : public Accelerator, public c10::Allocator {
 public:
  explicit Cpu(Workspace& workspace) {
    workspace_ = &workspace;
    c10::SetCPUAllocator(this, /*priority=*/1);
  }

  c10::Device device() const override { return c10::kCPU; }
  c10::Allocator* allocator() const override { return c10::GetCPUAllocator(); }

  c10::DataPtr allocate(size_t size) override {
    void* memory = workspace_->Allocate(size);
    return {memory, memory, Free, c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return Free; }
  void copy_data(void* target, const void* source, size_t size) const override {
    default_copy_data(target, source, size);
  }

 private:
  static void Free(void* memory) { workspace_->Free(memory); }

  static inline Workspace* workspace_ = nullptr;
};

}  // namespace

std::unique_ptr<Accelerator> StartCpu(Workspace& workspace) {
  return std::make_unique<Cpu>(workspace);
}

}  // namespace acceld_torch::worker
