// Devices and their queues. Handles are cheap to copy and thread-safe.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "acceld/buffer.h"
#include "acceld/graph.h"
#include "acceld/image.h"
#include "acceld/operations.h"
#include "acceld/program.h"
#include "acceld/sync_point.h"
#include "acceld/v1/command.pb.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "acceld/v1/session.pb.h"
#include "acceld/v1/timing.pb.h"

namespace acceld {
namespace internal {
struct DeviceState;
struct TimelineOwner;
}  // namespace internal

// Operations run in the order given, after their `waits`. None makes a round trip: they are
// batched, and sent when the batch is full, on any wait, or within about a millisecond. So even an
// invalid one returns a sync point, which fails. The failure then follows the data: work that needs
// what it was to write is skipped, and all other work runs.
class Queue {
 public:
  using Waits = absl::Span<const SyncPoint>;

  // The same queue, through a handle whose operations have these options.
  Queue With(const OperationOptions& options) const;

  SyncPoint Launch(const Kernel& kernel, const LaunchShape& shape,
                   absl::Span<const Argument> arguments, Waits waits = {}) const;
  // To the start of `target`. One of the two may be on another device.
  SyncPoint Copy(const BufferRange& source, const BufferRange& target, Waits waits = {}) const;
  SyncPoint Copy(const StridedCopy& copy, Waits waits = {}) const;
  SyncPoint Copy(const ImageCopy& copy, Waits waits = {}) const;
  // With the bytes of one texel, or else with zeros.
  SyncPoint Clear(const ImageRegion& region, std::string_view texel = {}, Waits waits = {}) const;
  // With a value of 1, 2, 4 or 8 bytes.
  template <typename T>
    requires std::is_arithmetic_v<T>
  SyncPoint Fill(const BufferRange& target, T value, Waits waits = {}) const {
    return FillNumber(target, {reinterpret_cast<const char*>(&value), sizeof(T)},
                      NumberFormatOf<T>(), waits);
  }
  SyncPoint FillBytes(const BufferRange& target, std::string_view pattern, Waits waits = {}) const {
    return FillNumber(target, pattern, {}, waits);
  }
  // Writes up to 64 KiB at the start of `target`. The values are copied before it returns.
  template <PlainArray Array>
  SyncPoint Update(const BufferRange& target, const Array& values, Waits waits = {}) const {
    const auto bytes = std::as_bytes(std::span(values));
    return UpdateNumbers(target, {reinterpret_cast<const char*>(bytes.data()), bytes.size()},
                         kElementFormat<Array>, waits);
  }
  SyncPoint UpdateBytes(const BufferRange& target, std::string_view bytes, Waits waits = {}) const {
    return UpdateNumbers(target, bytes, {}, waits);
  }
  SyncPoint Multiply(const Gemm& gemm, Waits waits = {}) const;
  // Runs the graph's nodes in order, as one operation.
  SyncPoint Replay(const Graph& graph, const GraphPatches& patches = {}, Waits waits = {}) const;
  // Ends when `waits` and all earlier operations have. Fails if one that this thread submitted has,
  // and the thread has not been told.
  SyncPoint Barrier(Waits waits = {}) const;
  // Takes bytes that failed work was to write as they are, so that they can be read again.
  SyncPoint Recover(const BufferRange& range, Waits waits = {}) const;

  // Reads up to 64 KiB in the queue's order, and waits for them. That is sooner than Buffer::Read,
  // but follows the work of other queues only through `waits`.
  absl::StatusOr<std::string> ReadBytes(const BufferRange& source, Waits waits = {},
                                        absl::Duration timeout = kDefaultTimeout) const;
  template <typename T>
    requires std::is_trivially_copyable_v<T>
  absl::StatusOr<std::vector<T>> Read(const BufferRange& source, Waits waits = {},
                                      absl::Duration timeout = kDefaultTimeout) const {
    const absl::StatusOr<std::string> bytes = ReadBytes(source, waits, timeout);
    if (!bytes.ok()) return bytes.status();
    std::vector<T> values(bytes->size() / sizeof(T));
    if (!values.empty()) std::memcpy(values.data(), bytes->data(), values.size() * sizeof(T));
    return values;
  }

  // Waits for all its work, and returns the first error that has not been returned yet, unless it
  // is that of another thread which is still running.
  absl::Status Synchronize(absl::Duration timeout = kDefaultTimeout) const;

 private:
  friend struct internal::Access;
  explicit Queue(std::shared_ptr<internal::TimelineOwner> state) : state_(std::move(state)) {}

  SyncPoint FillNumber(const BufferRange& target, std::string_view pattern, v1::NumberFormat format,
                       Waits waits) const;
  SyncPoint UpdateNumbers(const BufferRange& target, std::string_view bytes,
                          v1::NumberFormat format, Waits waits) const;
  // `bytes` is roughly what `fill` adds. With `implied_bytes`, the batch fills sooner than that. An
  // error from `fill` makes the operation fail in its turn.
  SyncPoint Submit(size_t bytes, Waits waits,
                   absl::FunctionRef<absl::Status(v1::SubmitRequest&)> fill,
                   size_t implied_bytes = 0) const;

  std::shared_ptr<internal::TimelineOwner> state_;
  OperationOptions options_;
};

// It stays open while any handle to it, or to anything on it, exists.
class Device {
 public:
  const v1::Device& info() const;
  // The queue that it came with.
  Queue queue() const;
  absl::StatusOr<Queue> CreateQueue() const;

  // Returns once the memory exists, so that a shortage is reported here.
  absl::StatusOr<Buffer> Allocate(uint64_t size, const BufferOptions& options = {}) const;
  // Makes no round trip. If it fails, so does whatever uses the buffer.
  Buffer AllocateAsync(uint64_t size, const BufferOptions& options = {}) const;
  // A new buffer that holds `values`.
  template <PlainArray Array>
  absl::StatusOr<Buffer> Upload(const Array& values, BufferOptions options = {},
                                const TransferOptions& transfer = {}) const {
    if (transfer.offset != 0) return absl::InvalidArgumentError("an upload takes no offset");
    options.uninitialized = true;
    if (options.number_format == v1::NUMBER_FORMAT_UNSPECIFIED)
      options.number_format = kElementFormat<Array>;
    Buffer buffer = AllocateAsync(std::span(values).size_bytes(), options);
    if (absl::Status status = buffer.Write(values, transfer); !status.ok()) return status;
    return buffer;
  }

  // It reads as zeros.
  absl::StatusOr<Image> CreateImage(const ImageOptions& options) const;

  // A read-only buffer of what some session of the tenant has offered with Buffer::Share.
  absl::StatusOr<Buffer> OpenShared(std::string_view name) const;

  // Compiles source, or checks a binary.
  absl::StatusOr<Program> Load(const v1::ProgramSource& source,
                               absl::Duration timeout = absl::InfiniteDuration()) const;
  absl::StatusOr<Program> Load(v1::KernelFormat format, std::string_view code) const;
  // What Load would fail with, but for a lack of memory. None of the program runs.
  absl::Status Validate(const v1::ProgramSource& source,
                        absl::Duration timeout = absl::InfiniteDuration()) const;

  GraphRecorder Record() const;

  // Each runs its operation many times, after all earlier work, and has the device time the runs.
  absl::StatusOr<v1::BenchmarkResponse> Benchmark(const Kernel& kernel, const LaunchShape& shape,
                                                  absl::Span<const Argument> arguments,
                                                  const BenchmarkOptions& options = {}) const;
  absl::StatusOr<v1::BenchmarkResponse> Benchmark(const Graph& graph,
                                                  const BenchmarkOptions& options = {}) const;
  absl::StatusOr<v1::BenchmarkResponse> Benchmark(const Gemm& gemm,
                                                  const BenchmarkOptions& options = {}) const;

  // What the kernels that have ended printed, since the last call. It works on a lost device too.
  absl::StatusOr<v1::ReadOutputResponse> ReadOutput() const;

  // As Queue::Synchronize, for all its queues.
  absl::Status Synchronize(absl::Duration timeout = kDefaultTimeout) const;
  // Ends its worker now, even inside a kernel, and frees everything on it.
  absl::Status Close() const;

 private:
  friend struct internal::Access;
  explicit Device(std::shared_ptr<internal::DeviceState> state) : state_(std::move(state)) {}

  std::shared_ptr<internal::DeviceState> state_;
};

}  // namespace acceld
