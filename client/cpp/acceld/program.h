// Programs, kernels and their arguments. Handles are cheap to copy and thread-safe.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "acceld/buffer.h"
#include "acceld/image.h"
#include "acceld/operations.h"
#include "acceld/sync_point.h"
#include "acceld/v1/program.pb.h"

namespace acceld {
namespace internal {
struct ProgramState;
}  // namespace internal

// It keeps its program loaded.
class Kernel {
 public:
  const v1::Kernel& layout() const;
  // With `block_threads` 0, for the number that fills the device best.
  absl::StatusOr<v1::Occupancy> Occupancy(uint32_t block_threads = 0,
                                          uint32_t shared_bytes = 0) const;

 private:
  friend struct internal::Access;
  Kernel(std::shared_ptr<internal::ProgramState> state, int index)
      : state_(std::move(state)), index_(index) {}

  std::shared_ptr<internal::ProgramState> state_;
  int index_;
};

class Program {
 public:
  // Its kernels, their layouts and the compiler's warnings.
  const v1::Program& description() const;
  // By source name or symbol. With no name, the only one.
  absl::StatusOr<Kernel> GetKernel(std::string_view name = {}) const;
  // A buffer that is a global variable, such as a `__constant__` one. It keeps the program.
  absl::StatusOr<Buffer> GetSymbol(std::string_view name) const;
  // Unloads it now, for every copy of the handle. Work already submitted is safe.
  void Unload() const;

 private:
  friend struct internal::Access;
  explicit Program(std::shared_ptr<internal::ProgramState> state) : state_(std::move(state)) {}

  std::shared_ptr<internal::ProgramState> state_;
};

struct Dim {
  // NOLINTNEXTLINE(google-explicit-constructor): so that a grid reads 4, or {4, 4}.
  constexpr Dim(uint32_t along_x = 1) : x(along_x) {}
  constexpr Dim(uint32_t along_x, uint32_t along_y) : x(along_x), y(along_y), dimensions(2) {}
  constexpr Dim(uint32_t along_x, uint32_t along_y, uint32_t along_z)
      : x(along_x), y(along_y), z(along_z), dimensions(3) {}

  uint32_t x;
  uint32_t y = 1;
  uint32_t z = 1;
  // {4, 1} has two, which an OpenCL kernel can tell from 4.
  uint32_t dimensions = 1;
};

struct LaunchShape {
  // Counts workgroups.
  Dim grid;
  // Not needed where the kernel fixes it, as shaders do.
  std::optional<Dim> block;
  uint32_t shared_bytes = 0;
  // Each of these needs its v1::Feature.
  std::optional<Dim> cluster;
  bool cooperative = false;
  // Holds three 32-bit counts, which take the place of `grid`.
  std::optional<BufferRange> indirect_grid;
  // Added to every thread's global index.
  std::array<uint32_t, 3> global_offset{};
};

// One argument of a launch: a buffer, a range, an image, a sampler, a number, a tensor map or a
// plain struct.
class Argument {
 public:
  // Where in a struct the address of a range goes.
  using Pointers = std::vector<std::pair<uint32_t, BufferRange>>;
  using TensorMaps = std::vector<std::pair<uint32_t, TensorMap>>;

  // NOLINTBEGIN(google-explicit-constructor): so that a launch reads {x, y, 256u}.
  Argument(const Buffer& buffer) : value_(BufferRange(buffer)) {}
  Argument(const BufferRange& range) : value_(range) {}
  Argument(const Image& image) : value_(ImageView{image.bytes(), 0, std::nullopt, std::nullopt}) {}
  Argument(const ImageView& view) : value_(view) {}
  Argument(const Sampler& sampler) : value_(sampler) {}
  Argument(int32_t value) : value_(value) {}
  Argument(uint32_t value) : value_(value) {}
  Argument(int64_t value) : value_(value) {}
  Argument(uint64_t value) : value_(value) {}
  Argument(float value) : value_(value) {}
  Argument(double value) : value_(value) {}
  Argument(TensorMap map) : value_(std::move(map)) {}
  // NOLINTEND(google-explicit-constructor)

  // Any other value, laid out as the kernel expects.
  static Argument Bytes(std::string_view bytes, Pointers pointers = {}, TensorMaps maps = {}) {
    return Argument(Raw{std::string(bytes), std::move(pointers), std::move(maps)});
  }
  template <typename T>
    requires std::is_trivially_copyable_v<T> && (!std::is_pointer_v<T>)
  static Argument Value(const T& value, Pointers pointers = {}, TensorMaps maps = {}) {
    return Bytes({reinterpret_cast<const char*>(&value), sizeof(T)}, std::move(pointers),
                 std::move(maps));
  }

 private:
  friend struct internal::Access;
  struct Raw {
    std::string bytes;
    Pointers pointers;
    TensorMaps maps;
  };

  explicit Argument(Raw raw) : value_(std::move(raw)) {}

  std::variant<BufferRange, int32_t, uint32_t, int64_t, uint64_t, float, double, TensorMap, Raw,
               ImageView, Sampler>
      value_;
};

}  // namespace acceld
