// Carries out the daemon's requests on one device. Belongs to the worker's main thread. An error
// from any method means that the device is lost.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "backends/backend.h"
#include "server/worker/runtime/buffer_pool.h"
#include "server/worker/runtime/lane.h"
#include "server/worker/runtime/programs.h"
#include "server/worker/wire.h"

namespace acceld::worker {

class Executor {
 public:
  static absl::StatusOr<std::unique_ptr<Executor>> Create(backend::Device& device,
                                                          Programs& programs,
                                                          std::span<char> staging);

  absl::Status Handle(wire::Type type, std::string_view body);
  // Starts the work handled so far, and notes what has finished.
  absl::Status Poll();
  // The messages for the daemon. The caller sends and clears them.
  std::string& replies() { return replies_; }
  // Has `waker` woken when Poll would find something.
  void Watch(const Waker& waker);

 private:
  Executor(backend::Device& device, Programs& programs, std::span<char> staging,
           std::unique_ptr<backend::Queue> zeroing_queue);

  void CreateQueue(TimelineId id);
  absl::Status Allocate(const wire::Allocate& request);
  void Describe(BufferId id);
  absl::Status Free(BufferId id);
  absl::Status Operate(std::string_view message);
  absl::Status Enqueue(Lane& lane, wire::OperationKind kind, std::string_view body);
  absl::Status EnqueueLaunch(Lane& lane, std::string_view body);
  absl::Status EnqueueTransfer(Lane& lane, const wire::Transfer& transfer, bool upload);
  absl::StatusOr<backend::Range> Resolve(const wire::Range& range) const;

  backend::Device& device_;
  Programs& programs_;
  const std::span<char> staging_;
  // `staging_` itself or, where the backend cannot import it, a buffer of the same size.
  std::unique_ptr<backend::Buffer> device_staging_;
  BufferPool pool_;
  absl::flat_hash_map<BufferId, absl::StatusOr<BufferPool::Block>> buffers_;
  absl::flat_hash_map<TimelineId, std::unique_ptr<Lane>> lanes_;

  std::string replies_;
  uint64_t frees_ = 0;
  bool memory_changed_ = false;

  // Scratch for a launch.
  std::vector<backend::Range> bindings_;
  std::string parameters_;
};

}  // namespace acceld::worker
