// One of the daemon's devices: its memory, and the calls that are on their way to it. Thread-safe,
// and never destroyed.
//
// Calls collect in a batch. Python takes the sealed batches from here, in one step that Ctrl-C
// cannot split, so none is lost or sent twice. No thread asks for the interpreter's lock while it
// has ours.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Device.h>
#include <c10/util/FunctionRef.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "client/batch.h"
#include "client/failures.h"
#include "client/link.h"
#include "client/memory.h"
#include "common/encoding.h"
#include "common/layout.h"

namespace acceld_torch {

inline constexpr c10::DeviceType kAcceld = c10::DeviceType::PrivateUse1;
inline constexpr c10::DeviceIndex kMaxDevices = 64;

// This thread's.
c10::DeviceIndex& CurrentDevice();

class Remote {
 public:
  // A SubmitRequest, and the number of its first call if it is a batch.
  struct Request {
    std::string bytes;
    std::optional<uint64_t> first_call;
  };

  // It may not be open yet. An index of -1 is the current device.
  static Remote& At(c10::DeviceIndex index);
  static Remote& Of(c10::Device device) { return At(device.index()); }

  explicit Remote(c10::DeviceIndex index) : device_(kAcceld, index), link_(index) {}

  c10::Device device() const { return device_; }
  Memory& memory() { return memory_; }
  bool is_open() const { return is_open_; }
  // Whether the worker's device is a CUDA GPU.
  bool is_cuda() {
    Open();
    return is_cuda_;
  }
  void Open() {
    if (!is_open_) link_.Open();
  }

  // They throw c10::OutOfMemoryError. A block that is `alone` has a new buffer to itself.
  c10::DataPtr Allocate(uint64_t size, bool alone = false);
  at::Tensor Empty(const Layout& layout);
  at::Tensor EmptyBytes(int64_t size) { return Empty({c10::kByte, {size}, {1}}); }
  // Gives the buffers without tensors back, and has the worker do the same.
  void EmptyCache();

  // Adds a record, which `write` fills in under the lock.
  void Add(Record kind, c10::function_ref<void(Batch&)> write, bool is_awaited = false);
  // Seals the batch, so that the link's next method sends it.
  const Link& Flushed();
  const Link& link() const { return link_; }
  // Whether the calls that were to compute it have run, as far as is known. The second throws.
  bool HasValues(const at::Tensor& tensor);
  void CheckValues(const at::Tensor& tensor);

  // For Python's side of the link.
  void Attach(std::string prefix, std::string first_buffer, bool is_cuda);
  size_t sealed_bytes();
  std::optional<Request> TakeSealed();
  // The calls from `first_call` on have not run, and those that are still here never will.
  // `recovery` has the requests that let later ones run. False if that failure is known already.
  bool Fail(std::optional<uint64_t> first_call, std::string message,
            std::vector<std::string> recovery);
  void Lose(std::string message);
  // Returns once it has sealed a batch that nothing else has, or false after Stop.
  bool AwaitLeftovers();
  void Stop();

 private:
  void AddLocked(Record kind, c10::function_ref<void(Batch&)> write);
  void Seal();

  const c10::Device device_;
  const Link link_;
  Memory memory_{device_};
  std::atomic<bool> is_open_ = false;
  std::atomic<bool> is_cuda_ = false;
  // That of the next call.
  std::atomic<uint64_t> call_number_ = 0;

  std::mutex mutex_;
  std::condition_variable batch_begun_;
  std::string prefix_;
  std::string first_buffer_;
  Failures failures_;
  Batch batch_{device_, failures_};
  uint64_t settings_ = 0;
  size_t batch_limit_ = 0;
  std::deque<Request> sealed_;
  size_t sealed_bytes_ = 0;
  bool watcher_sleeps_ = false;
  bool is_stopped_ = false;
};

}  // namespace acceld_torch
