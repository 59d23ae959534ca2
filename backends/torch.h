// What a backend offers if PyTorch's own kernels can run on its devices, with its buffers'
// addresses. The rules of backend.h hold.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace acceld::backend {

// Of a Driver.
class TorchDriver {
 public:
  virtual ~TorchDriver() = default;
  // What PyTorch calls such devices, such as "cuda".
  virtual std::string_view TorchDeviceType() const = 0;
};

// Of its devices' Queues.
class TorchQueue {
 public:
  virtual ~TorchQueue() = default;
  // PyTorch's name for the device, such as "cuda:0".
  virtual std::string TorchDevice() const = 0;
  // The driver's stream, on which PyTorch's work comes after the commands so far and before later
  // ones. Null if the work is the calling thread's: those commands have then finished.
  virtual absl::StatusOr<void*> TorchStream() = 0;
};

}  // namespace acceld::backend
