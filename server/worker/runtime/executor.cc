#include "server/worker/runtime/executor.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "backends/native_handles.h"
#include "base/api/errors.h"
#include "base/api/images.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "client/torch/acceld_torch/csrc/worker/interface.h"
#include "server/worker/runtime/commands/copies.h"
#include "server/worker/runtime/commands/video.h"
#include "server/worker/runtime/memory/native_memory.h"

namespace acceld::worker {

using wire::Take;

namespace {

constexpr int64_t kPollIntervalNanos = 50'000'000;

absl::Status DecodeError(std::string_view bytes) {
  v1::Error error;
  CHECK(error.ParseFromString(bytes));
  return FromProto(error);
}

}  // namespace

Executor::Executor(backend::Device& device, ProgramTable& programs, PendingImports& imports,
                   Setup setup, std::unique_ptr<backend::Queue> zeroing_queue)
    : device_(device),
      programs_(programs),
      imports_(imports),
      reply_sink_(setup.replies),
      clock_(setup.clock),
      staging_(setup.staging),
      native_graphs_(setup.native_graphs),
      torch_(setup.torch),
      pool_(device, std::move(zeroing_queue), std::move(setup.mappable)),
      failed_([this](BufferId id) { return buffers_.contains(id); }),
      launches_(device, setup.native_graphs),
      decoder_(device, buffers_, programs, launches_) {}

absl::StatusOr<std::unique_ptr<Executor>> Executor::Create(backend::Device& device,
                                                           ProgramTable& programs,
                                                           PendingImports& imports, Setup setup) {
  ASSIGN_OR_RETURN(auto zeroing_queue, device.CreateQueue());
  const std::span<char> staging = setup.staging;
  std::unique_ptr<Executor> executor(
      new Executor(device, programs, imports, std::move(setup), std::move(zeroing_queue)));
  executor->device_staging_ = device.ImportHostMemory(staging);
  if (executor->device_staging_ == nullptr) {
    ASSIGN_OR_RETURN(executor->device_staging_,
                     device.Allocate(staging.size(), v1::MEMORY_TYPE_HOST_CACHED));
  }
  RETURN_IF_ERROR(executor->WarmUp());
  return executor;
}

absl::Status Executor::WarmUp() {
  constexpr uint64_t kBytes = 256;
  auto buffer = pool_.TakeFirstBlock(kBytes);
  if (!buffer.ok()) return absl::OkStatus();  // A session's own allocation will be told why.
  ASSIGN_OR_RETURN(const auto queue, device_.CreateQueue());
  const backend::Range range{buffer->get(), 0, kBytes};
  if (!pool_.has_stable_addresses()) first_block_ = *std::move(buffer);
  RETURN_IF_ERROR(queue->Enqueue(backend::Fill{range, 0}));
  RETURN_IF_ERROR(queue->Enqueue(backend::Copy{range, device_staging_.get(), 0}));
  RETURN_IF_ERROR(queue->Signal(1));
  return queue->Wait(1, absl::InfiniteDuration()).status();
}

absl::Status Executor::Handle(wire::Type type, std::string_view body) {
  RETURN_IF_ERROR(Dispatch(type, body));
  const int64_t now = clock_.CoarseNanos();
  if (now < next_poll_nanos_) return absl::OkStatus();
  next_poll_nanos_ = now + kPollIntervalNanos;
  return Poll().status();
}

absl::Status Executor::Dispatch(wire::Type type, std::string_view body) {
  switch (type) {
    case wire::Type::kOperation:
      return RunOperation(body);
    case wire::Type::kAllocate: {
      const auto request = Take<wire::Allocate>(body);
      return Allocate(request, body);
    }
    case wire::Type::kFree:
      return Free(Take<wire::Free>(body).buffer);
    case wire::Type::kBindSymbol: {
      const auto request = Take<wire::BindSymbol>(body);
      return BindSymbol(request, body);
    }
    case wire::Type::kTrim:
      memory_changed_ = true;
      if (torch_ != nullptr && !IsBusy()) torch_->Trim();
      return pool_.Trim();
    case wire::Type::kSwapOut:
      return SwapOut(Take<wire::SwapOut>(body));
    case wire::Type::kSwapIn:
      return SwapIn(Take<wire::SwapIn>(body));
    case wire::Type::kBindShared:
      BindShared(Take<wire::BindShared>(body).buffer);
      break;
    case wire::Type::kDropNative:
      imports_.TakeNative(Take<wire::DropNative>(body).buffer);
      break;
    case wire::Type::kExchangeMemory: {
      const auto [first, second] = Take<wire::ExchangeMemory>(body);
      std::swap(buffers_.at(first), buffers_.at(second));
      break;
    }
    case wire::Type::kDescribe:
      Describe(Take<wire::Describe>(body).buffer);
      break;
    case wire::Type::kUnload: {
      const ProgramId id = Take<wire::Unload>(body).program;
      launches_.Forget(id);
      programs_.Unload(id);
      failed_.ForgetProgram(id);
      break;
    }
    case wire::Type::kCreateGraph: {
      const GraphId id = Take<wire::CreateGraph>(body).graph;
      graphs_[id] = std::make_unique<Graph>(device_, decoder_, body, native_graphs_);
      break;
    }
    case wire::Type::kDestroyGraph:
      graphs_.erase(Take<wire::DestroyGraph>(body).graph);
      break;
    case wire::Type::kCreateQueue:
      CreateQueue(Take<wire::CreateQueue>(body).queue);
      break;
    case wire::Type::kDestroyQueue: {
      const TimelineId id = Take<wire::DestroyQueue>(body).queue;
      queues_.erase(id);
      failed_.ForgetQueue(id);
      break;
    }
    case wire::Type::kAcknowledge:
      failed_.Acknowledge(Take<wire::Acknowledge>(body));
      break;
    case wire::Type::kMarkFailed:
      MarkFailed(body);
      break;
    case wire::Type::kExpose:
      Expose(Take<wire::Expose>(body).buffer);
      break;
    default:
      return Internal("unknown request ", type);
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Executor::Poll() {
  RETURN_IF_ERROR(pool_.Flush());
  for (const auto& [id, queue] : queues_) RETURN_IF_ERROR(queue->Flush());
  if (memory_changed_) {
    // Nothing that has been freed is worth bringing back.
    if (pool_.swapper().swapped_bytes() > 0) RETURN_IF_ERROR(pool_.Trim());
    pool_.swapper().Trim();
    ReportMemory();
  }
  for (const auto& [id, queue] : queues_) RETURN_IF_ERROR(queue->Report(replies_));
  RETURN_IF_ERROR(semaphores_.Report(replies_));
  return SendReplies();
}

void Executor::ReportMemory(wire::SwapState::Answer answer) {
  memory_changed_ = false;
  wire::Memory report{std::exchange(frees_, 0), pool_.overheads(), pool_.swapper().state()};
  report.swap.answer = answer;
  wire::Append(replies_, report);
}

absl::Status Executor::SwapOut(const wire::SwapOut& request) {
  RETURN_IF_ERROR(pool_.PrepareToSwap());
  // A driver's graphs refer to the memory itself, and not only to its addresses.
  launches_.Clear();
  if (torch_ != nullptr) torch_->Trim();
  for (auto& [id, graph] : graphs_)
    graph = std::make_unique<Graph>(device_, decoder_, graph->nodes(), native_graphs_);
  return EndSwap(pool_.swapper().SwapOut(request, [this] { ReportSwapProgress(); }));
}

absl::Status Executor::SwapIn(const wire::SwapIn& request) {
  RETURN_IF_ERROR(pool_.PrepareToSwap());
  return EndSwap(pool_.swapper().SwapIn(request, [this] { ReportSwapProgress(); }));
}

void Executor::ReportSwapProgress() {
  ReportMemory();
  SendReplies();
}

absl::Status Executor::EndSwap(const absl::Status& outcome) {
  if (!outcome.ok() && ReasonOf(outcome) == v1::ERROR_REASON_DEVICE_LOST) return outcome;
  for (auto& [id, block] : buffers_) {
    if (block.ok()) block->Refresh();
  }
  ReportMemory(outcome.ok() ? wire::SwapState::Answer::kDone : wire::SwapState::Answer::kRefused);
  SendReplies();
  pool_.swapper().Trim();
  return absl::OkStatus();
}

void Executor::ReportLoss(const absl::Status& cause) {
  wire::Append(replies_, wire::Lost{}, ToProto(cause).SerializeAsString());
  SendReplies();
}

bool Executor::SendReplies() {
  if (replies_.empty()) return false;
  reply_sink_.Send(replies_);
  replies_.clear();
  return true;
}

bool Executor::IsBusy() const {
  return std::ranges::any_of(queues_, [](const auto& entry) { return entry.second->busy(); });
}

void Executor::Watch(const Waker& waker) {
  for (const auto& [id, queue] : queues_) queue->Watch(waker);
  semaphores_.Watch(waker);
}

void Executor::CreateQueue(TimelineId id) {
  queues_[id] = std::make_unique<WorkerQueue>(
      id, device_, device_.CreateQueue(), [this] { return TrialsIfIdle(); }, clock_);
}

compile::Trials* Executor::TrialsIfIdle() {
  if (!std::ranges::all_of(queues_, [](const auto& entry) { return entry.second->idle(); }))
    return nullptr;
  return autotuner_ ? &*autotuner_ : &autotuner_.emplace(device_, pool_);
}

absl::StatusOr<BufferPool::Block> Executor::TakeBlock(const wire::Allocate& request,
                                                      std::string_view description) {
  if (request.is_codec != 0) return TakeCodec(device_, pool_, description, request.size);
  const auto image = ReadAt<ImageShape>(description, 0);
  if (request.is_native != 0) {
    PendingNative native = imports_.TakeNative(request.buffer);
    auto block = TakeNative(device_, pool_, native.request, std::move(native.attachment),
                            image ? &*image : nullptr, request.size);
    if (block.ok() && native.request.semaphore())
      semaphores_.Add(request.buffer, static_cast<const backend::Semaphore&>(*block->range.buffer));
    return block;
  }
  if (image) return pool_.TakeImage(request.size, *image);
  return pool_.Take(request.size,
                    {static_cast<v1::MemoryType>(request.memory_type), request.share != 0},
                    request.zero != 0, request.address);
}

absl::Status Executor::Allocate(const wire::Allocate& request, std::string_view description) {
  memory_changed_ = true;
  auto block = TakeBlock(request, description);
  if (block.ok()) {
    if (request.address != 0) block->KeepAddress();
    buffers_.emplace(request.buffer, std::move(block));
  } else {
    if (ReasonOf(block.status()) == v1::ERROR_REASON_DEVICE_LOST) return block.status();
    FailAllocation(request.buffer, block.status());
  }
  return absl::OkStatus();
}

void Executor::FailAllocation(BufferId id, const absl::Status& error) {
  const absl::Status blamed =
      BlameCommand(WithContext(error, absl::StrCat("cannot allocate buffer ", id)), "allocate",
                   static_cast<uint64_t>(id));
  wire::Append(replies_, wire::AllocationFailed{id}, ToProto(blamed).SerializeAsString());
  buffers_.emplace(id, blamed);
}

void Executor::BindShared(BufferId id) {
  ExternalMemory shared = imports_.Take(id);
  if (shared.buffer == nullptr) shared.buffer = device_.ImportHostMemory(shared.memory.bytes());
  if (shared.buffer == nullptr) {
    FailAllocation(id, Unsupported("the driver does not take the host's memory"));
    return;
  }
  buffers_.emplace(id,
                   BufferPool::Block{{shared.buffer.get(), 0, shared.buffer->properties().size}});
  external_.emplace(id, std::move(shared));
}

void Executor::Describe(BufferId id) {
  const auto& block = buffers_.at(id);
  if (!block.ok()) return;
  wire::Append(replies_,
               wire::Allocated{id, block->FinalAddress(),
                               external_.contains(id) ? wire::kNotShared : block->SharedOffset()});
}

absl::Status Executor::BindSymbol(const wire::BindSymbol& request, std::string_view name) {
  auto& symbol = external_[request.buffer].buffer;
  ASSIGN_OR_RETURN(symbol, programs_.FindSymbol(request.program, std::string(name)));
  buffers_.emplace(request.buffer, BufferPool::Block{{symbol.get(), 0, symbol->properties().size}});
  failed_.AddVariable(request.program, request.buffer);
  return absl::OkStatus();
}

absl::Status Executor::Free(BufferId id) {
  const auto block = std::move(buffers_.extract(id).mapped());
  failed_.ForgetBuffer(id);
  semaphores_.Remove(id);
  ++frees_;
  memory_changed_ = true;
  return block.ok() && external_.erase(id) == 0 ? pool_.Give(*block) : absl::OkStatus();
}

void Executor::Expose(BufferId id) {
  failed_.Expose(id);
  if (const auto block = buffers_.find(id); block != buffers_.end() && block->second.ok())
    block->second->KeepAddress();
  memory_changed_ = true;
}

void Executor::MarkFailed(std::string_view message) {
  const auto request = Take<wire::MarkFailed>(message);
  const std::string_view access = wire::TakeBytes(message, sizeof(wire::Access));
  failed_.Mark(access,
               failed_.MakeFailure(DecodeError(message), request.submitter, request.refusal));
}

std::vector<std::string_view> Executor::AccessLists(wire::OperationKind kind,
                                                    std::string_view accesses,
                                                    std::string_view body) const {
  std::vector lists = {accesses};
  if (kind != wire::OperationKind::kReplay || body.empty()) return lists;
  const Graph& graph = *graphs_.at(Take<GraphId>(body));
  graph.AppendAccesses(body, lists);
  return lists;
}

absl::Status Executor::Admit(const wire::Operation& operation, std::string_view accesses,
                             std::string_view body) {
  if (operation.kind == wire::OperationKind::kBarrier)
    return failed_.AdmitBarrier(operation.point.queue, operation.submitter);
  if (failed_.empty()) return absl::OkStatus();
  const bool for_client =
      operation.point.queue == wire::kTransferQueue || operation.kind == wire::OperationKind::kRead;
  return failed_.Admit(AccessLists(operation.kind, accesses, body), operation.submitter,
                       for_client);
}

absl::Status Executor::RunOperation(std::string_view message) {
  const auto operation = Take<wire::Operation>(message);
  const auto [timeline, value] = operation.point;
  std::string_view waits = wire::TakeBytes(message, operation.wait_count * sizeof(wire::Point));
  const std::string_view accesses =
      wire::TakeBytes(message, operation.access_count * sizeof(wire::Access));
  const std::string_view error = wire::TakeBytes(message, operation.error_bytes);
  WorkerQueue& queue = *queues_.at(timeline);
  queue.ForgetFailures(operation.ended);

  // Why it is not run, and what went wrong in running it.
  absl::Status failure = error.empty() ? absl::OkStatus() : DecodeError(error);
  absl::Status outcome = queue.Begin(value, pool_);
  while (!waits.empty() && outcome.ok()) {
    const auto wait = Take<wire::Point>(waits);
    WorkerQueue& other = *queues_.at(wait.queue);
    outcome = queue.WaitFor(other, wait.value);
    failure.Update(other.FailureOf(wait.value));
  }
  if (failure.ok() && outcome.ok()) failure = Admit(operation, accesses, message);
  if (failure.ok() && outcome.ok() && operation.timed != 0) outcome = queue.StartTimer();
  if (failure.ok() && outcome.ok()) outcome = Enqueue(queue, operation.kind, message);
  // Beside a graph a signal costs nothing, and the report keeps those who wait from falling asleep.
  // Another program may be waiting for a barrier with a body.
  const bool coalesce = operation.coalesce != 0 && operation.kind != wire::OperationKind::kReplay &&
                        (operation.kind != wire::OperationKind::kBarrier || message.empty());
  if (failure.ok() && outcome.ok()) return queue.End(outcome, coalesce);
  // A fault that surfaces here may well be an earlier kernel's.
  if (!outcome.ok() && ReasonOf(outcome) == v1::ERROR_REASON_DEVICE_LOST) return outcome;

  if (failure.ok()) {
    failure = BlameOperation(outcome, wire::OperationName(operation.kind),
                             static_cast<uint64_t>(timeline), value);
  }
  const auto mark = failed_.MakeFailure(failure, operation.submitter, operation.refusal);
  for (const std::string_view list : AccessLists(operation.kind, accesses, message))
    failed_.Mark(list, mark);
  if (timeline != wire::kTransferQueue) failed_.NoteOnQueue(timeline, mark);
  return queue.End(std::move(failure), coalesce);
}

absl::Status Executor::Enqueue(WorkerQueue& queue, wire::OperationKind kind,
                               std::string_view body) {
  switch (kind) {
    case wire::OperationKind::kReplay: {
      Graph& graph = *graphs_.at(Take<GraphId>(body));
      return graph.Replay(queue, body);
    }
    case wire::OperationKind::kUpload:
    case wire::OperationKind::kDownload:
      return EnqueueTransfer(queue, Take<wire::Transfer>(body),
                             kind == wire::OperationKind::kUpload);
    case wire::OperationKind::kRead: {
      ASSIGN_OR_RETURN(const backend::Range source, decoder_.Resolve(Take<wire::Range>(body)));
      return queue.Read(source.size, [&](const backend::Range& target) {
        return CopyBytes(queue, {source}, {target});
      });
    }
    case wire::OperationKind::kSaveFailures:
    case wire::OperationKind::kRestoreFailures:
      return MoveFailures(Take<wire::Transfer>(body), kind == wire::OperationKind::kSaveFailures);
    case wire::OperationKind::kTorch:
      return RunTorch(queue, body);
    case wire::OperationKind::kDecode:
      return RunDecode(decoder_, queue, body);
    case wire::OperationKind::kEncode:
      return RunEncode(decoder_, queue, body);
    case wire::OperationKind::kBarrier:
      return body.empty() ? absl::OkStatus() : Signal(queue, Take<wire::Signal>(body));
    case wire::OperationKind::kRecover:
      return absl::OkStatus();
    default:
      return decoder_.Decode(kind, body, queue);
  }
}

absl::Status Executor::EnqueueTransfer(WorkerQueue& queue, const wire::Transfer& transfer,
                                       bool upload) {
  ASSIGN_OR_RETURN(const backend::Range range, decoder_.Resolve(transfer.range));
  const backend::Range staged{device_staging_.get(), transfer.staging_offset, range.size};
  const std::span<char> shared = staging_.subspan(staged.offset, staged.size);
  char* reachable = device_staging_->properties().host + staged.offset;
  const bool imported = reachable == shared.data();
  if (upload) {
    if (!imported) std::memcpy(reachable, shared.data(), shared.size());
    return CopyBytes(queue, {staged}, {range});
  }
  if (!imported) queue.CopyAfterwards(shared, reachable);
  return pool_.Read(*buffers_.at(transfer.range.buffer), transfer.range.offset, range.size,
                    reachable, [&](const backend::Range& part, uint64_t offset) {
                      return CopyBytes(queue, {part},
                                       {{staged.buffer, staged.offset + offset, part.size}});
                    });
}

absl::Status Executor::Signal(WorkerQueue& queue, const wire::Signal& signal) {
  RETURN_IF_ERROR(decoder_.Resolve({signal.semaphore}).status());
  return semaphores_.Signal(signal.semaphore, signal.value != 0 ? signal.value : queue.current(),
                            queue.Lend());
}

absl::Status Executor::RunTorch(WorkerQueue& queue, std::string_view body) {
  if (torch_ == nullptr) return Unsupported("the worker has no PyTorch");
  std::vector<torch_interface::Buffer> buffers(Take<wire::Torch>(body).range_count);
  for (torch_interface::Buffer& buffer : buffers) {
    const auto named = Take<wire::Range>(body);
    ASSIGN_OR_RETURN(const backend::Range range, decoder_.Resolve(named));
    buffer = {static_cast<uint64_t>(named.buffer),
              range.buffer->properties().address + range.offset, range.size};
  }
  return torch_->Run(queue.Lend(), buffers, body);
}

absl::Status Executor::MoveFailures(const wire::Transfer& transfer, bool save) {
  const wire::Range& range = transfer.range;
  const std::span<char> slot = staging_.subspan(transfer.staging_offset, range.size);
  if (save && range.offset == 0) {
    const std::string saved = failed_.Save();
    failure_record_ = absl::StrCat(BytesOf(uint64_t{saved.size()}), saved);
  }
  if (save) {
    failure_record_.copy(slot.data(), slot.size(), range.offset);
    return absl::OkStatus();
  }
  std::string_view rest = failure_record_.append(slot.data(), slot.size());
  if (const auto size = Take<uint64_t>(rest); rest.size() < size) return absl::OkStatus();
  return failed_.Restore(std::exchange(failure_record_, {}).substr(sizeof(uint64_t)));
}

}  // namespace acceld::worker
