// What differs between the kinds of device that libtorch runs on here.
#pragma once

#include <ATen/core/Generator.h>
#include <c10/core/Allocator.h>
#include <c10/core/Device.h>

#include <functional>
#include <memory>

namespace acceld_torch::worker {

class Workspace;

// Work that the driver has recorded, with the addresses that it had.
class Recording {
 public:
  virtual ~Recording() = default;
  virtual void Replay() = 0;
};

class Accelerator {
 public:
  virtual ~Accelerator() = default;

  virtual c10::Device device() const = 0;
  // libtorch's for the device. It takes from the workspace.
  virtual c10::Allocator* allocator() const = 0;
  // Later work goes on `stream`, and follows the earlier work.
  virtual void UseStream(void* /*stream*/) {}
  virtual void Synchronize() {}

  // Runs `work`, and returns whether it could be recorded.
  virtual bool Rehearse(const std::function<void()>& work) {
    work();
    return false;
  }
  // Runs none of it. Null if that has failed.
  virtual std::unique_ptr<Recording> Record(const std::function<void()>& /*work*/) {
    return nullptr;
  }
};

// Each replaces libtorch's allocator, and so can be called once.
std::unique_ptr<Accelerator> StartCpu(Workspace& workspace);
std::unique_ptr<Accelerator> StartCuda(Workspace& workspace, c10::Device device);

}  // namespace acceld_torch::worker
