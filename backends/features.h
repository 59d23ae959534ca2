// What only some devices can do. A backend that lists a v1::Feature also derives its Device or
// Program from the interface for it. The rules of backend.h hold.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"
#include "backends/images.h"
#include "base/api/errors.h"
#include "base/api/shapes.h"
#include "base/os/file.h"

namespace acceld::backend {

// FEATURE_SYMBOLS, of a Program. Any thread.
class SymbolTable {
 public:
  virtual ~SymbolTable() = default;
  // A buffer that is the global variable `name`, at any alignment, and owns nothing.
  virtual absl::StatusOr<std::unique_ptr<Buffer>> FindSymbol(const std::string& name) const = 0;
};

// What FindSymbol returns, for a backend whose buffers are nothing but their properties.
class SymbolBuffer final : public Buffer {
 public:
  explicit SymbolBuffer(const Properties& properties) : Buffer(properties) {}
};

// FEATURE_OCCUPANCY, of a Program. Any thread.
class OccupancyModel {
 public:
  virtual ~OccupancyModel() = default;
  // Fills in `block_threads` and `groups_per_unit`.
  virtual absl::StatusOr<v1::Occupancy> Occupy(const v1::GetOccupancyRequest& launch) const = 0;
};

// FEATURE_TENSOR_MAPS, of a Device.
class TensorMapEncoder {
 public:
  virtual ~TensorMapEncoder() = default;
  virtual absl::StatusOr<std::array<char, TensorShape::kBytes>> EncodeTensorMap(
      uint64_t address, const TensorShape& shape) = 0;
};

// C is never empty. Tensor programs also make one of f64, which a client's Gemm cannot have.
struct Gemm {
  Range a;
  Range b;
  Range c;
  GemmShape shape;
};

// FEATURE_GEMM, of a Device.
class MatrixLibrary {
 public:
  virtual ~MatrixLibrary() = default;
  // As if it were a command.
  virtual absl::Status EnqueueGemm(Queue& queue, const Gemm& gemm) = 0;
};

// FEATURE_MEMORY_EXPORT, of a Device. For the thread that compiles.
class MemoryExporter {
 public:
  virtual ~MemoryExporter() = default;
  // Device-local memory for copies alone, and in `descriptor` what another process imports it by.
  virtual absl::StatusOr<std::unique_ptr<Buffer>> Export(uint64_t size, Fd& descriptor) = 0;
};

// FEATURE_MEMORY_IMPORT, of a Device. For the thread that compiles.
class MemoryImporter {
 public:
  virtual ~MemoryImporter() = default;
  // What a device with the same UUID has exported.
  virtual absl::StatusOr<std::unique_ptr<Buffer>> Import(uint64_t size, Fd descriptor) = 0;
};

// Of a Device whose driver buffers what kernels print. Any thread.
class OutputBuffer {
 public:
  virtual ~OutputBuffer() = default;
  // Passes the text of all finished kernels to stdout, without waiting for the others.
  virtual void FlushOutput() = 0;
};

// Of a Device whose driver can tell what this process takes of the first heap. Any thread.
class MemoryMeter {
 public:
  virtual ~MemoryMeter() = default;
  // All but Buffers and UnusedBytes: the context, programs, stacks and libraries. Nothing if the
  // driver does not tell on this host.
  virtual std::optional<uint64_t> DriverBytes() = 0;
};

// The daemon checks a device's features first, so this fails only for a translated program.
template <typename Interface, typename Implementation>
absl::StatusOr<Interface*> FeatureOf(Implementation& object) {
  if (auto* found = dynamic_cast<Interface*>(&object)) return found;
  return Unsupported("the program lacks that feature");
}

// Work that is enqueued through an optional interface. It runs in a queue's order, as a Command
// does, but cannot be part of a Graph. Each kind has an overload of EnqueueLibraryCall.
using LibraryCall = std::variant<Gemm, ImageTransfer>;

inline absl::Status EnqueueLibraryCall(Device& device, Queue& queue, const Gemm& gemm) {
  const auto library = FeatureOf<MatrixLibrary>(device);
  return library.ok() ? (*library)->EnqueueGemm(queue, gemm) : library.status();
}

inline absl::Status EnqueueLibraryCall(Device& device, Queue& queue,
                                       const ImageTransfer& transfer) {
  return dynamic_cast<ImageSupport&>(device).EnqueueImageTransfer(queue, transfer);
}

inline absl::StatusOr<uint64_t> HandleOf(const ImageView& view) {
  const auto handles = FeatureOf<const ImageHandles>(*view.image);
  if (!handles.ok()) return Unsupported("this device's images cannot be passed as numbers");
  return (*handles)->HandleFor(view.access);
}

}  // namespace acceld::backend
