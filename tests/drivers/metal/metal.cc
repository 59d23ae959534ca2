// The classes of Metal that acceld-metal uses. Each method enforces what Apple documents of it, for
// macOS. Commands run on a thread of the queue's, some time after they are committed.
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "tests/drivers/metal/compiler.h"
#include "tests/drivers/metal/runtime.h"

namespace acceld::test::metal {
namespace {

constexpr uint64_t kMaxBufferBytes = uint64_t{1} << 30;
constexpr uint64_t kMaxGroupBytes = 32768;
constexpr uint64_t kMaxGroupThreads = 1024;
// A launch of a kernel with this name fails as a page fault does.
constexpr const char* kFaultingKernel = "page_fault";

struct Size {
  uint64_t width, height, depth;
};

struct Range {
  uint64_t location, length;
};

// Defines `methods` from a list of {selector, Method<&member>()}.
#define METHODS(...)                            \
  const Methods& methods() const override {     \
    static const Methods kMethods{__VA_ARGS__}; \
    return kMethods;                            \
  }

class Buffer final : public Object {
 public:
  explicit Buffer(uint64_t size) : bytes_(size) {}
  METHODS({"contents", Method<&Buffer::Contents>()})

  void* Contents() { return bytes_.data(); }
  char* At(uint64_t offset, uint64_t size) {
    Require(size > 0 && RangeFits(offset, size, bytes_.size()),
            "a range is empty or out of bounds");
    Require((offset | size) % 4 == 0, "on macOS, offsets and sizes are multiples of 4");
    return &bytes_[offset];
  }

 private:
  std::vector<char> bytes_;
};

class Options final : public Object {
 public:
  METHODS({"init", Method<&Options::Init>()},
          {"setFastMathEnabled:", Method<&Options::SetFastMath>()})

  Object* Init() { return this; }
  void SetFastMath(bool on) { fast_math = on; }

  bool fast_math = true;
};

class OptionsClass final : public Object {
 public:
  METHODS({"alloc", Method<&OptionsClass::Allocate>()})
  Object* Allocate() { return new Options; }
};

struct Kernel {
  std::string name;
  std::shared_ptr<CompiledLibrary> library;
  CompiledKernel compiled;
};

class Function final : public Object {
 public:
  explicit Function(Kernel found) : kernel(std::move(found)) {}
  METHODS()

  const Kernel kernel;
};

class Pipeline final : public Object {
 public:
  explicit Pipeline(Kernel given) : kernel(std::move(given)) {}
  METHODS({"maxTotalThreadsPerThreadgroup", Method<&Pipeline::MaxThreads>()},
          {"staticThreadgroupMemoryLength", Method<&Pipeline::StaticBytes>()})

  uint64_t MaxThreads() { return kMaxGroupThreads; }
  // The C++ compiler does not tell.
  uint64_t StaticBytes() { return 0; }

  const Kernel kernel;
};

class Library final : public Object {
 public:
  explicit Library(std::shared_ptr<CompiledLibrary> compiled) : compiled_(std::move(compiled)) {}
  METHODS({"newFunctionWithName:", Method<&Library::NewFunction>()})

  Object* NewFunction(Object* name) {
    const std::string text = As<String>(name).Utf8();
    const CompiledKernel found = compiled_->Find(text);
    return found.entry != nullptr ? new Function({text, compiled_, found}) : nullptr;
  }

 private:
  const std::shared_ptr<CompiledLibrary> compiled_;
};

class Event final : public Object {
 public:
  METHODS({"signaledValue", Method<&Event::Value>()},
          {"waitUntilSignaledValue:timeoutMS:", Method<&Event::Wait>()})

  uint64_t Value() {
    const std::scoped_lock lock(mutex_);
    return value_;
  }
  bool Wait(uint64_t value, uint64_t milliseconds) {
    std::unique_lock lock(mutex_);
    return rose_.wait_for(lock, std::chrono::milliseconds(milliseconds),
                          [&] { return value_ >= value; });
  }
  void Raise(uint64_t value) {
    const std::scoped_lock lock(mutex_);
    Require(value >= value_, "an event's value must not fall");
    value_ = value;
    rose_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable rose_;
  uint64_t value_ = 0;
};

// What a command buffer shares with its encoders, and with the thread that runs it.
struct Recording {
  // MTLCommandBufferStatus.
  enum Status : uint8_t { kNotEnqueued = 0, kCommitted = 2, kCompleted = 4, kError = 5 };

  void RequireIdle() const {
    Require(status == kNotEnqueued, "the command buffer has been committed");
    Require(!has_encoder, "an encoder has not ended");
  }
  void Run() {
    bool is_sound = true;
    for (const auto& command : commands) is_sound = is_sound && command();
    commands.clear();
    status = is_sound ? kCompleted : kError;
  }

  // False is a fault.
  std::vector<std::function<bool()>> commands;
  bool has_encoder = false;
  std::atomic<Status> status = kNotEnqueued;
};

class Encoder : public Object {
 public:
  explicit Encoder(std::shared_ptr<Recording> recording) : recording_(std::move(recording)) {
    recording_->RequireIdle();
    recording_->has_encoder = true;
  }
  ~Encoder() override {
    Require(recording_ == nullptr, "an encoder is released before it has ended");
  }

  void End() {
    recording().has_encoder = false;
    recording_ = nullptr;
  }

 protected:
  Recording& recording() {
    Require(recording_ != nullptr, "the encoder has ended");
    return *recording_;
  }

 private:
  std::shared_ptr<Recording> recording_;
};

class BlitEncoder final : public Encoder {
 public:
  using Encoder::Encoder;
  METHODS({"endEncoding", Method<&Encoder::End>()},
          {"copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:",
           Method<&BlitEncoder::Copy>()},
          {"fillBuffer:range:value:", Method<&BlitEncoder::Fill>()})

  void Copy(Object* source, uint64_t from, Object* target, uint64_t to, uint64_t size) {
    Require(source != target || from + size <= to || to + size <= from, "a copy overlaps itself");
    recording().commands.emplace_back([=, a = Hold<Buffer>(source), b = Hold<Buffer>(target)] {
      return std::memcpy(b->At(to, size), a->At(from, size), size) != nullptr;
    });
  }
  void Fill(Object* target, Range range, uint8_t value) {
    recording().commands.emplace_back([=, buffer = Hold<Buffer>(target)] {
      return std::memset(buffer->At(range.location, range.length), value, range.length) != nullptr;
    });
  }
};

class ComputeEncoder final : public Encoder {
 public:
  using Encoder::Encoder;
  METHODS({"endEncoding", Method<&Encoder::End>()},
          {"setComputePipelineState:", Method<&ComputeEncoder::SetPipeline>()},
          {"setBuffer:offset:atIndex:", Method<&ComputeEncoder::SetBuffer>()},
          {"setBytes:length:atIndex:", Method<&ComputeEncoder::SetBytes>()},
          {"setThreadgroupMemoryLength:atIndex:", Method<&ComputeEncoder::SetGroupBytes>()},
          {"dispatchThreadgroups:threadsPerThreadgroup:", Method<&ComputeEncoder::Dispatch>()},
          {"dispatchThreadgroupsWithIndirectBuffer:indirectBufferOffset:threadsPerThreadgroup:",
           Method<&ComputeEncoder::DispatchIndirect>()})

  void SetPipeline(Object* pipeline) { pipeline_ = Hold<Pipeline>(pipeline); }
  void SetBuffer(Object* buffer, uint64_t offset, uint64_t index) {
    Require(offset % 16 == 0, "a buffer's offset does not suit every type");
    buffers_.at(index) = {Hold<Buffer>(buffer), As<Buffer>(buffer).At(offset, 4)};
  }
  void SetBytes(const void* bytes, uint64_t size, uint64_t index) {
    Require(size > 0 && size < 4096, "setBytes takes less than 4 KB");
    const auto* begin = static_cast<const char*>(bytes);
    const auto copy = std::make_shared<std::vector<char>>(begin, begin + size);
    buffers_.at(index) = {copy, copy->data()};
  }
  void SetGroupBytes(uint64_t size, uint64_t index) {
    Require(size % 16 == 0 && size <= kMaxGroupBytes, "threadgroup memory is too large or uneven");
    const auto memory = std::make_shared<std::vector<char>>(size, 0x55);
    shared_.at(index) = {memory, memory->data()};
  }
  void Dispatch(Size grid, Size block) {
    Require(grid.width * grid.height * grid.depth > 0, "a grid is empty");
    const auto counts = std::make_shared<std::array<uint32_t, 3>>(Narrowed(grid));
    AddLaunch({counts, counts->data()}, block);
  }
  void DispatchIndirect(Object* buffer, uint64_t offset, Size block) {
    AddLaunch({Hold<Buffer>(buffer), As<Buffer>(buffer).At(offset, 12)}, block);
  }

 private:
  // An address, which keeps its memory.
  using Bound = std::shared_ptr<void>;

  static std::array<uint32_t, 3> Narrowed(Size size) {
    return {static_cast<uint32_t>(size.width), static_cast<uint32_t>(size.height),
            static_cast<uint32_t>(size.depth)};
  }

  void AddLaunch(const Bound& counts, Size block) {
    const uint64_t threads = block.width * block.height * block.depth;
    Require(pipeline_ != nullptr, "there is no pipeline");
    Require(threads > 0 && threads <= kMaxGroupThreads, "a threadgroup is empty or too large");
    recording().commands.emplace_back(
        [counts, block, pipeline = pipeline_, buffers = buffers_, shared = shared_] {
          Invocation invocation{.block = Narrowed(block)};
          std::memcpy(invocation.grid.data(), counts.get(), sizeof(invocation.grid));
          for (size_t i = 0; i < buffers.size(); ++i) {
            invocation.buffers[i] = buffers[i].get();
            invocation.shared[i] = shared[i].get();
          }
          RunGrid(pipeline->kernel.compiled, invocation);
          return pipeline->kernel.name != kFaultingKernel;
        });
  }

  std::shared_ptr<Pipeline> pipeline_;
  std::array<Bound, 31> buffers_;
  std::array<Bound, 31> shared_;
};

class Queue final : public Object {
 public:
  METHODS({"commandBuffer", Method<&Queue::MakeCommandBuffer>()})

  Object* MakeCommandBuffer();

  std::shared_future<void> Start(std::shared_ptr<Recording> recording) {
    std::promise<void> ended;
    std::shared_future<void> before = std::exchange(last_, ended.get_future());
    unfinished_.push_back(last_);
    std::thread([recording = std::move(recording), before, ended = std::move(ended)]() mutable {
      if (before.valid()) before.wait();
      recording->Run();
      ended.set_value();
    }).detach();
    return last_;
  }

 private:
  std::shared_future<void> last_;
  std::vector<std::shared_future<void>> unfinished_;
};

class CommandBuffer final : public Object {
 public:
  explicit CommandBuffer(Queue* queue) : queue_(Hold<Queue>(queue)) {}
  METHODS({"blitCommandEncoder", Method<&CommandBuffer::MakeEncoder<BlitEncoder>>()},
          {"computeCommandEncoder", Method<&CommandBuffer::MakeEncoder<ComputeEncoder>>()},
          {"encodeSignalEvent:value:", Method<&CommandBuffer::Signal>()},
          {"commit", Method<&CommandBuffer::Commit>()},
          {"waitUntilCompleted", Method<&CommandBuffer::Wait>()},
          {"status", Method<&CommandBuffer::Status>()}, {"error", Method<&CommandBuffer::Error>()})

  template <typename Kind>
  Object* MakeEncoder() {
    return (new Kind(recording_))->Autorelease();
  }
  void Signal(Object* event, uint64_t value) {
    recording_->RequireIdle();
    recording_->commands.emplace_back([value, held = Hold<Event>(event)] {
      held->Raise(value);
      return true;
    });
  }
  void Commit() {
    recording_->RequireIdle();
    recording_->status = Recording::kCommitted;
    ended_ = queue_->Start(recording_);
  }
  void Wait() {
    Require(ended_.valid(), "a wait for a command buffer that is not committed never ends");
    ended_.wait();
  }
  uint64_t Status() { return recording_->status; }
  Object* Error() {
    return Status() == Recording::kError ? MakeError("a page fault on the GPU") : nullptr;
  }

 private:
  const std::shared_ptr<Queue> queue_;
  const std::shared_ptr<Recording> recording_ = std::make_shared<Recording>();
  std::shared_future<void> ended_;
};

Object* Queue::MakeCommandBuffer() {
  // A queue has 64 that have not completed, and blocks for another.
  if (unfinished_.size() == 64) {
    unfinished_.front().wait();
    unfinished_.erase(unfinished_.begin());
  }
  return (new CommandBuffer(this))->Autorelease();
}

class Device final : public Object {
 public:
  METHODS({"name", Method<&Device::Name>()}, {"maxBufferLength", Method<&Device::MaxBufferBytes>()},
          {"recommendedMaxWorkingSetSize", Method<&Device::MemoryBytes>()},
          {"maxThreadgroupMemoryLength", Method<&Device::MaxGroupBytes>()},
          {"newCommandQueue", Method<&Device::New<Queue>>()},
          {"newSharedEvent", Method<&Device::New<Event>>()},
          {"newBufferWithLength:options:", Method<&Device::NewBuffer>()},
          {"newBufferWithBytes:length:options:", Method<&Device::NewBufferWithBytes>()},
          {"newLibraryWithSource:options:error:", Method<&Device::NewLibrary>()},
          {"newComputePipelineStateWithFunction:error:", Method<&Device::NewPipeline>()})

  Object* Name() { return (new String("Test double of Metal"))->Autorelease(); }
  uint64_t MaxBufferBytes() { return kMaxBufferBytes; }
  uint64_t MemoryBytes() { return 2 * kMaxBufferBytes; }
  uint64_t MaxGroupBytes() { return kMaxGroupBytes; }

  template <typename Kind>
  Object* New() {
    return new Kind;
  }
  Object* NewBuffer(uint64_t size, uint64_t options) {
    Require(size > 0 && size <= kMaxBufferBytes, "a buffer is empty or too large");
    Require(options == 0, "only shared buffers with tracked hazards are modelled");
    return new Buffer(size);
  }
  Object* NewBufferWithBytes(const void* bytes, uint64_t size, uint64_t options) {
    Object* buffer = NewBuffer(size, options);
    std::memcpy(As<Buffer>(buffer).Contents(), bytes, size);
    return buffer;
  }
  Object* NewLibrary(Object* source, Object* options, Object** error) {
    Require(!As<Options>(options).fast_math, "fast math would give wrong results");
    std::string log;
    auto compiled = CompiledLibrary::Compile(As<String>(source).Utf8(), log);
    if (compiled != nullptr) return new Library(std::move(compiled));
    *error = MakeError(log);
    return nullptr;
  }
  Object* NewPipeline(Object* function, Object** /*error*/) {
    return new Pipeline(As<Function>(function).kernel);
  }
};

#undef METHODS

}  // namespace

Object* CompileOptionsClass() {
  static auto* const options = new OptionsClass;
  return options;
}

// NOLINTNEXTLINE(readability-identifier-naming): it is Metal's.
extern "C" Object* MTLCreateSystemDefaultDevice() { return new Device; }

}  // namespace acceld::test::metal
