// What a backend offers if ONNX Runtime can run models on its devices, with its buffers' addresses.
// The rules of backend.h hold.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "absl/status/status.h"
#include "backends/backend.h"

namespace acceld::backend::onnx {

inline constexpr std::string_view kCpuProvider = "CPUExecutionProvider";
inline constexpr std::string_view kCudaProvider = "CUDAExecutionProvider";

// One of ONNX Runtime's execution providers.
struct Provider {
  // A plugin compiles whole models of fixed shapes, and no part of one falls back to the CPU.
  bool is_plugin() const { return !library.empty(); }

  std::string name;
  // The path of a plugin.
  std::string library = {};
  std::unordered_map<std::string, std::string> options = {};
  uint32_t threads = 1;
  // Without one, the buffers are the host's memory.
  std::optional<int> cuda_device = {};
  // For all of its kernels, so that a tensor which it frees can serve the next one at once.
  void* cuda_stream = nullptr;
};

// Of a Driver.
class ModelDriver {
 public:
  virtual ~ModelDriver() = default;
  virtual std::string_view ModelProviderName() const = 0;
};

// Of its Devices.
class ModelDevice {
 public:
  virtual ~ModelDevice() = default;
  // Any thread.
  virtual Provider ModelProvider() const = 0;
  // Returns once the commands so far have finished.
  virtual absl::Status Finish(Queue& queue) = 0;
};

// Of a ModelDevice whose buffers are not the host's memory. Any thread.
class ModelMemory {
 public:
  virtual ~ModelMemory() = default;
  // It counts as the driver's own memory. Null if there is none.
  virtual void* AllocateForModel(size_t size) = 0;
  virtual void FreeForModel(void* memory) = 0;
  // In order with the provider's kernels.
  virtual absl::Status CopyForModel(void* target, const void* source, size_t size) = 0;
  // Returns once those kernels and copies have finished.
  virtual absl::Status FinishModels() = 0;
};

}  // namespace acceld::backend::onnx
