// What a backend implements. Ids, validation, zeroing, pooling, staging and dependencies are done
// above this interface, so a backend may assume that ranges, sizes and arguments are valid.
//
// Ownership: an object outlives those that it creates, and nothing is destroyed while work that
// uses it is unfinished. Threads: one thread makes all calls, except where a comment says
// otherwise. Errors: an ERROR_REASON_DEVICE_LOST ends the device; after any other, it is as it was
// before. What only some devices can do is in features.h.
#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "base/api/extent.h"
#include "base/api/images.h"
#include "base/api/shapes.h"

namespace acceld::backend {

// A base for objects that own driver handles and are held by pointer.
class Object {
 public:
  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;
};

// Memory that suits every usage.
class Buffer : public Object {
 public:
  struct Properties {
    // What it really occupies.
    uint64_t size = 0;
    // Coherent with the device. Null for device-local memory that the host cannot reach.
    char* host = nullptr;
    // 0 where the device has no addresses.
    uint64_t address = 0;
    // Whether it was all zeros when allocated.
    bool zeroed = false;
    // Set if it is an Image, which only what is in images.h and an ImageView may name.
    const ImageShape* image = nullptr;
  };

  const Properties& properties() const { return properties_; }
  // Unlike its address, this is never another buffer's.
  uint64_t serial() const { return serial_; }

 protected:
  explicit Buffer(const Properties& properties) : properties_(properties) {}

 private:
  static inline std::atomic<uint64_t> created_ = 0;

  Properties properties_;
  uint64_t serial_ = ++created_;
};

class Program : public Object {
 public:
  // Its kernels and constants. A Dispatch indexes the kernels.
  const v1::Program& description() const { return description_; }
  // What its global variables take of the first heap, as far as its binary tells.
  uint64_t variable_bytes() const { return variable_bytes_; }

 protected:
  v1::Program& mutable_description() { return description_; }
  void set_variable_bytes(uint64_t bytes) { variable_bytes_ = bytes; }

 private:
  v1::Program description_;
  uint64_t variable_bytes_ = 0;
};

struct Range {
  const Buffer* buffer = nullptr;
  uint64_t offset = 0;
  uint64_t size = 0;

  bool operator==(const Range&) const = default;
};

// Never empty or overlapping.
struct Copy {
  Range source;
  const Buffer* target = nullptr;
  uint64_t target_offset = 0;
};

// Never empty or overlapping.
struct StridedCopy {
  Range source;
  Range target;
  BoxShape shape;
};

// Never empty. It begins and ends at multiples of 4 bytes.
struct Fill {
  Range range;
  uint32_t pattern = 0;
};

// What fills the binding of an image, a sampler or both.
struct ImageView {
  bool operator==(const ImageView&) const = default;

  // Null for a sampler alone.
  const Buffer* image = nullptr;
  ImageAccess access;
};

// The views last only for the call.
struct Dispatch {
  const v1::Kernel& layout() const {
    return program->description().kernels(static_cast<int>(kernel));
  }

  const Program* program = nullptr;
  uint32_t kernel = 0;
  Extent grid{};
  Extent block{};
  uint32_t shared_bytes = 0;
  // The kernel's parameter block, with addresses in place.
  std::string_view parameters;
  // One for each of the kernel's bindings. A range may be empty. That of an image or a sampler has
  // no buffer.
  std::span<const Range> bindings;
  // Each of these needs its v1::Feature. The cluster is all zeros where the launch gives none.
  Extent cluster{};
  bool cooperative = false;
  Extent global_offset{};
  // With a buffer, it takes the place of `grid`.
  Range indirect_grid;
  // How many axes the launch names, even with a length of 1. An OpenCL kernel can tell.
  uint32_t dimensions = 1;
  // One for each binding too, unless all of those are buffers.
  std::span<const ImageView> images;
};

// What a Dispatch views, for one that must outlast its call.
class DispatchStorage {
 public:
  explicit DispatchStorage(const Dispatch& dispatch)
      : parameters_(dispatch.parameters),
        bindings_(dispatch.bindings.begin(), dispatch.bindings.end()),
        images_(dispatch.images.begin(), dispatch.images.end()) {}

  // Has it view this object, until that is moved.
  void Attach(Dispatch& dispatch) const {
    dispatch.parameters = parameters_;
    dispatch.bindings = bindings_;
    dispatch.images = images_;
  }

 private:
  std::string parameters_;
  std::vector<Range> bindings_;
  std::vector<ImageView> images_;
};

using Command = std::variant<Copy, StridedCopy, Fill, Dispatch>;

// For a driver that has no strided copy, or does not take this one.
inline absl::Status CopyByRows(const StridedCopy& copy,
                               absl::FunctionRef<absl::Status(const Copy&)> enqueue) {
  absl::Status status;
  copy.shape.ForEachRow([&](uint64_t from, uint64_t to) {
    const Range row{copy.source.buffer, copy.source.offset + from, copy.shape.row_bytes};
    if (status.ok()) status = enqueue({row, copy.target.buffer, copy.target.offset + to});
  });
  return status;
}

// For a driver that takes device addresses as pointers.
inline void* PointerTo(const Buffer* buffer, uint64_t offset) {
  return std::bit_cast<void*>(buffer->properties().address + offset);
}

// Runs commands in order; each sees the writes of those before it.
class Queue : public Object {
 public:
  // The command may not start before the next Signal.
  virtual absl::Status Enqueue(const Command& command) = 0;
  // Delays later commands until `other`, on this device, reaches `value`. That value or a greater
  // one has been passed to its Signal. `other` may be destroyed as soon as it is idle.
  virtual absl::Status EnqueueWait(const Queue& other, uint64_t value) = 0;
  // Starts everything enqueued. The timeline reaches `value`, which exceeds the last one, when that
  // has finished and the host can see its writes.
  virtual absl::Status Signal(uint64_t value) = 0;

  // Has the device note the time when the commands so far have finished.
  virtual absl::Status EnqueueTimestamp() = 0;
  // The oldest that has not been taken, which the timeline has passed. In nanoseconds from an
  // origin that is this queue's own.
  virtual absl::StatusOr<int64_t> TakeTimestamp() = 0;

  // The value that the timeline has reached. Any thread.
  virtual absl::StatusOr<uint64_t> Completed() = 0;
  // Completed(), once it is `value` or more or `timeout` has passed. Any thread.
  virtual absl::StatusOr<uint64_t> Wait(uint64_t value, absl::Duration timeout) = 0;
};

// Commands that the driver has prepared as one, so that running them again costs the host little.
class Graph : public Object {
 public:
  // As if each of its commands were enqueued. `queue` is on its device.
  virtual absl::Status EnqueueOn(Queue& queue) = 0;
  // Changes a command for later runs only. False declines, and changes nothing.
  virtual bool Replace(size_t index, const Command& command) = 0;
};

// What a compiler made. It can be stored, and loaded by another process.
struct Binary {
  std::string code;
  std::string log;
  // The symbol of each of the source's instantiations.
  std::vector<std::string> symbols;
};

// Runs the compilers that need no device. In a worker it passes the work to another process, where
// a compiler's crash costs no data. That process has a Driver of its own, which never opens a GPU.
class OfflineCompiler {
 public:
  virtual ~OfflineCompiler() = default;
  // `target` is the backend's own text for what its compiler must know of the device.
  virtual absl::StatusOr<Binary> CompileOffline(std::string_view target,
                                                const v1::ProgramSource& source) = 0;
};

class Device : public Object {
 public:
  // `size` is a positive multiple of 4, and `type` is one that the device lists.
  virtual absl::StatusOr<std::unique_ptr<Buffer>> Allocate(uint64_t size, v1::MemoryType type) = 0;
  // Lets the device reach the caller's pages, which may be read-only. Null declines.
  virtual std::unique_ptr<Buffer> ImportHostMemory(std::span<char> /*memory*/) { return nullptr; }
  // Bytes taken from the driver that no Buffer occupies.
  virtual uint64_t UnusedBytes() { return 0; }
  // Whether ranges of one Buffer, at multiples of 256 bytes, may stand in for separate buffers.
  virtual bool SuitsSlabs() const { return true; }

  // These three may be called from a second thread, so that compiling delays no work.
  // Everything besides the source that decides what Compile makes of `format`. Empty for a format
  // that is not compiled: Load then gets the source's own code.
  virtual absl::StatusOr<std::string> CompilerIdentity(v1::KernelFormat format) = 0;
  // Leaves all that it can to `offline`, which ends up in its Driver's CompileOffline.
  virtual absl::StatusOr<Binary> Compile(const v1::ProgramSource& source,
                                         OfflineCompiler& offline) = 0;
  // `binary` is what Compile made, or else the source's own code, which may be any bytes at all.
  virtual absl::StatusOr<std::unique_ptr<Program>> Load(const v1::ProgramSource& source,
                                                        const Binary& binary) = 0;
  // Whether Load may run some of the program, as a library's constructors do.
  virtual bool LoadRunsCode() const { return false; }
  // Why a kernel here cannot call the operating system. It ends the error for such a call.
  virtual std::string_view UnsupportedReason() const = 0;

  virtual absl::StatusOr<std::unique_ptr<Queue>> CreateQueue() = 0;

  // Optional. Null declines, and the caller enqueues the commands itself. There is at least one.
  // A buffer in a graph may be destroyed before it, if the graph does not run with that buffer
  // again.
  virtual std::unique_ptr<Graph> CreateGraph(std::span<const Command> /*commands*/) {
    return nullptr;
  }
};

class Driver : public Object, public OfflineCompiler {
 public:
  // In an order that is the same in every process. `name` and `backend` are left to the caller.
  // The error says why the backend cannot be used on this host.
  virtual absl::StatusOr<std::vector<v1::Device>> Enumerate() = 0;
  virtual absl::StatusOr<std::unique_ptr<Device>> Open(uint32_t index) = 0;

  absl::StatusOr<Binary> CompileOffline(std::string_view /*target*/,
                                        const v1::ProgramSource& /*source*/) override {
    return absl::UnimplementedError("the backend has no offline compiler");
  }
};

}  // namespace acceld::backend
