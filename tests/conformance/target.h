// What the conformance suite drives: a backend in this process, or a device of a real daemon.
// Objects are numbered from 0 in the order made, and last as long as the target. Queue 0 exists.
// A method that returns no status throws on an error. Belongs to one thread.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/image.pb.h"
#include "acceld/v1/program.pb.h"
#include "base/api/extent.h"
#include "base/api/images.h"

namespace acceld::conformance {

struct Span {
  int buffer = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
};

// An ImageArgument has the number of its image in place of an id.
using Value = std::variant<Span, uint32_t, float, v1::ImageArgument, v1::Sampler>;

class Target {
 public:
  virtual ~Target() = default;

  virtual const v1::Device& info() const = 0;
  virtual int CreateQueue() = 0;
  // Its contents are zeros.
  virtual Span Allocate(uint64_t size, v1::MemoryType type) = 0;
  // It is numbered among the buffers. All of it must be written before it is read.
  virtual int CreateImage(const ImageShape& shape) = 0;
  // These two wait for all queues first.
  virtual void Write(const Span& span, std::string_view bytes) = 0;
  virtual std::string Read(const Span& span) = 0;
  // Of a program with one kernel.
  virtual absl::StatusOr<int> Load(const v1::ProgramSource& source) = 0;
  virtual const v1::Kernel& Layout(int program) const = 0;

  // Each only enqueues.
  virtual void Fill(int queue, const Span& span, uint32_t pattern) = 0;
  virtual void Copy(int queue, const Span& source, const Span& target) = 0;
  virtual void Launch(int queue, int program, const Extent& grid, const Extent& block,
                      const std::vector<Value>& arguments) = 0;
  // Those three go into a graph from Record until the first Replay. There is one graph at most.
  virtual void Record() = 0;
  virtual void Replay(int queue) = 0;
  virtual void Transfer(int queue, int image, const ImageBox& box, const Span& bytes,
                        bool to_image) = 0;
  // Holds `queue` until all that `other` has now is done.
  virtual void Follow(int queue, int other) = 0;
  virtual void Finish(int queue) = 0;
};

// Each opens the backend's first device. Unavailable, with the reason, if it has none.
absl::StatusOr<std::unique_ptr<Target>> OpenDirectly(v1::BackendKind backend);
absl::StatusOr<std::unique_ptr<Target>> OpenThroughDaemon(v1::BackendKind backend);

// What OpenThroughDaemon opens instead, unless it is empty.
inline std::string& ChosenDevice() {
  static absl::NoDestructor<std::string> name;
  return *name;
}

// The address of the daemon that it uses instead of its own, unless it is empty.
inline std::string& ChosenDaemon() {
  static absl::NoDestructor<std::string> address;
  return *address;
}

// Vulkan's validation layers and the tests' PJRT plugin, where those are installed, and what the
// CUDA test double needs.
std::map<std::string, std::string> OptionsFor(v1::BackendKind backend);

}  // namespace acceld::conformance
