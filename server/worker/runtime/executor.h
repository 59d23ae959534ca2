// Carries out the daemon's requests on one device. It takes wire messages and gives its replies to
// a ReplySink, so it knows nothing of how they travel. Belongs to the worker's main thread. An
// error from any method means that the device is lost.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "base/ipc/socket.h"
#include "base/os/file.h"
#include "server/compiler/composite.h"
#include "server/protocol/wire.h"
#include "server/worker/runtime/autotuner.h"
#include "server/worker/runtime/commands/command_decoder.h"
#include "server/worker/runtime/commands/graph.h"
#include "server/worker/runtime/commands/launch_cache.h"
#include "server/worker/runtime/commands/program_table.h"
#include "server/worker/runtime/failed_ranges.h"
#include "server/worker/runtime/memory/buffer_pool.h"
#include "server/worker/runtime/pending_imports.h"
#include "server/worker/runtime/queues/clock.h"
#include "server/worker/runtime/queues/semaphores.h"
#include "server/worker/runtime/queues/worker_queue.h"
#include "server/worker/runtime/reply_sink.h"
#include "server/worker/runtime/torch/torch_runner.h"

namespace acceld::worker {

class Executor {
 public:
  // All that it refers to outlives the executor.
  struct Setup {
    ReplySink& replies;
    std::span<char> staging;
    Fd mappable = {};
    bool native_graphs = true;
    const Clock& clock = Clock::System();
    // Null unless the device has FEATURE_TORCH.
    TorchRunner* torch = nullptr;
  };

  static absl::StatusOr<std::unique_ptr<Executor>> Create(backend::Device& device,
                                                          ProgramTable& programs,
                                                          PendingImports& imports, Setup setup);

  // It also polls from time to time, since a driver with a full queue takes each request slowly and
  // the daemon's watchdog must see progress.
  absl::Status Handle(wire::Type type, std::string_view body);
  // Starts the work handled so far, and sends the replies that are due. Returns whether there were
  // any.
  absl::StatusOr<bool> Poll();
  // Sends the worker's last message.
  void ReportLoss(const absl::Status& cause);
  // Whether work has been started whose end has not been reported.
  bool IsBusy() const;
  // Has `waker` woken when Poll would find something.
  void Watch(const Waker& waker);

 private:
  Executor(backend::Device& device, ProgramTable& programs, PendingImports& imports, Setup setup,
           std::unique_ptr<backend::Queue> zeroing_queue);

  absl::Status Dispatch(wire::Type type, std::string_view body);
  // Returns whether there were any.
  bool SendReplies();
  // Has the driver do what it leaves for the first allocation, fill and copy.
  absl::Status WarmUp();
  void CreateQueue(TimelineId id);
  compile::Trials* TrialsIfIdle();
  absl::StatusOr<BufferPool::Block> TakeBlock(const wire::Allocate& request,
                                              std::string_view description);
  absl::Status Allocate(const wire::Allocate& request, std::string_view description);
  void Describe(BufferId id);
  absl::Status BindSymbol(const wire::BindSymbol& request, std::string_view name);
  void BindShared(BufferId id);
  void FailAllocation(BufferId id, const absl::Status& error);
  absl::Status Free(BufferId id);
  void Expose(BufferId id);
  void ReportMemory(wire::SwapState::Answer answer = wire::SwapState::Answer::kNone);
  absl::Status SwapOut(const wire::SwapOut& request);
  absl::Status SwapIn(const wire::SwapIn& request);
  void ReportSwapProgress();
  absl::Status EndSwap(const absl::Status& outcome);
  void MarkFailed(std::string_view message);
  absl::Status RunOperation(std::string_view message);
  // The operation's own wire::Accesses, and for a replay those of each node.
  std::vector<std::string_view> AccessLists(wire::OperationKind kind, std::string_view accesses,
                                            std::string_view body) const;
  // Whether the operation may run, given what has failed before.
  absl::Status Admit(const wire::Operation& operation, std::string_view accesses,
                     std::string_view body);
  absl::Status Enqueue(WorkerQueue& queue, wire::OperationKind kind, std::string_view body);
  absl::Status EnqueueTransfer(WorkerQueue& queue, const wire::Transfer& transfer, bool upload);
  absl::Status Signal(WorkerQueue& queue, const wire::Signal& signal);
  absl::Status RunTorch(WorkerQueue& queue, std::string_view body);
  absl::Status MoveFailures(const wire::Transfer& transfer, bool save);

  backend::Device& device_;
  ProgramTable& programs_;
  PendingImports& imports_;
  ReplySink& reply_sink_;
  const Clock& clock_;
  const std::span<char> staging_;
  const bool native_graphs_;
  TorchRunner* const torch_;
  // `staging_` itself or, where the backend cannot import it, a buffer of the same size.
  std::unique_ptr<backend::Buffer> device_staging_;
  // Keeps the driver's first block of device memory, which is slow to map, unless the pool does.
  std::unique_ptr<backend::Buffer> first_block_;
  BufferPool pool_;
  BufferTable buffers_;
  // Some of those.
  Semaphores semaphores_;
  // Those of `buffers_` that are not the pool's.
  absl::flat_hash_map<BufferId, ExternalMemory> external_;
  FailedRanges failed_;
  // That, on its way to or from a parked session's file.
  std::string failure_record_;
  LaunchCache launches_;
  CommandDecoder decoder_;
  absl::flat_hash_map<GraphId, std::unique_ptr<Graph>> graphs_;
  absl::flat_hash_map<TimelineId, std::unique_ptr<WorkerQueue>> queues_;
  std::optional<Autotuner> autotuner_;

  // Those not sent yet.
  std::string replies_;
  // When Handle polls next, by the coarse clock.
  int64_t next_poll_nanos_ = 0;
  uint64_t frees_ = 0;
  bool memory_changed_ = false;
};

}  // namespace acceld::worker
