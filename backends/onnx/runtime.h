// ONNX Runtime, loaded at run time. Thread-safe.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/onnx/model_file.h"
#include "backends/onnx/provider.h"

namespace acceld::backend::onnx {

// Loads the library. The error says what is missing.
absl::StatusOr<std::string> RuntimeVersion();
// Whether the library was built with a provider that is no plugin.
bool HasProvider(std::string_view name);
// Whether a plugin has found its hardware, or else only emulates that.
absl::StatusOr<bool> HasHardware(const Provider& plugin);

// Where models' tensors on the device come from. Any thread may call it.
class TensorMemory {
 public:
  virtual ~TensorMemory() = default;
  // Aligned to 64 bytes. Null refuses.
  virtual void* Allocate(size_t size) = 0;
  virtual void Free(void* memory) = 0;
};

// For every later Session of the process. `memory` outlives those.
absl::Status UseMemory(const Provider& provider, TensorMemory& memory);

// All but the model that decides what CompileModel makes.
absl::StatusOr<std::string> IdentityOf(const Provider& plugin);
// What a plugin makes of a model with fixed shapes, which is a model too. A refusal names the nodes
// that it cannot run.
absl::StatusOr<std::string> CompileModel(const Provider& plugin, std::string_view model);

class Session {
 public:
  struct Argument {
    const Port* port;
    const Shape* shape;
    void* address;
    size_t size;
  };

  static absl::StatusOr<std::unique_ptr<Session>> Create(const Provider& provider,
                                                         std::string_view model);
  virtual ~Session() = default;
  // Returns once the outputs have been written.
  virtual absl::Status Run(std::span<const Argument> inputs, std::span<const Argument> outputs) = 0;
};

}  // namespace acceld::backend::onnx
