#include "server/core/scheduler.h"

#include <algorithm>

#include "base/clock.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/core/arguments.h"

namespace acceld::core {
namespace {

constexpr size_t kMaxTracedTextBytes = 300;
constexpr absl::Duration kRunReportInterval = absl::Milliseconds(100);

}  // namespace

uint64_t Scheduler::Accept(Queue& queue, size_t bytes, std::string_view command,
                           std::string_view kernel) {
  queue.queued_sizes.push_back(bytes);
  ++queued_commands_;
  queued_bytes_ += bytes;
  const uint64_t value = queue.timeline.Submit();
  if (!trace_.expired()) {
    v1::TraceEvent& event = queue.traced.emplace_back();
    event.set_device(queue.device->info().name());
    event.mutable_point()->set_timeline(static_cast<uint64_t>(queue.id));
    event.mutable_point()->set_value(value);
    event.set_command(command);
    event.set_kernel(PrintableLine(kernel, kMaxTracedTextBytes));
    event.set_accepted_nanos(MonotonicNanos());
  }
  if (queue.timeline.halted()) {
    Changed(queue);
  } else if (!queue.sampled && queue.id != wire::kTransferQueue) {
    queue.sampled.emplace(value, MonotonicNow());
  }
  return value;
}

uint64_t Scheduler::Submit(Queue& queue, Operation& operation) {
  const uint64_t value = Accept(
      queue,
      operation.body.size() + operation.implied_bytes + operation.waits.size() * sizeof(Point),
      wire::OperationName(operation.kind), operation.kernel);
  if (queue.timeline.halted()) return value;
  operation.value = value;
  if (!trace_.expired()) operation.timed = HasFeature(queue.device->info(), v1::FEATURE_TIMESTAMPS);
  if (queue.held.empty() && !operation.cross_copy) {
    const auto start = TryStart(queue, operation);
    if (!start.ok())
      FailOperation(queue, value, wire::OperationName(operation.kind), start.status());
    if (!start.ok() || *start == Start::kDone) return value;
  }
  if (std::ranges::none_of(blocked_, [&](const auto& known) { return known.get() == &queue; })) {
    blocked_.push_back(std::static_pointer_cast<Queue>(queue.shared_from_this()));
  }
  operation.held_since = MonotonicNow();
  queue.held.push_back(std::exchange(operation, {}));
  return value;
}

uint64_t Scheduler::SubmitInvalid(Queue& queue, std::string_view command,
                                  const absl::Status& error) {
  const uint64_t value = Accept(queue, 0, command, {});
  if (!error.ok()) FailOperation(queue, value, command, error);
  return value;
}

absl::StatusOr<Point> Scheduler::SubmitTransfer(Buffer& buffer, Operation& operation) {
  RETURN_IF_ERROR(buffer.device->lost);
  const std::shared_ptr<Queue>& queue = buffer.device->queues.at(wire::kTransferQueue);
  // Every transfer checks its own chunks, so a failure need not hold up later ones.
  Resume({queue, queue->timeline.ended()});
  Point point{queue, Submit(*queue, operation)};
  buffer.NoteUse(*queue);
  return point;
}

bool Scheduler::MustHoldBack(const Queue& queue, const Operation& operation) const {
  const uint64_t ended = queue.timeline.ended();
  const uint64_t holder = queue.device->holder.load();
  const bool can_start = waits_.empty() && ended + 1 == operation.value;
  return (holder != 0 && holder != session_) || ended < queue.alone ||
         ((operation.alone || operation.cross_copy) && !can_start);
}

absl::StatusOr<Scheduler::Start> Scheduler::TryStart(Queue& queue, Operation& operation) {
  bool blocked = false;
  waits_.clear();
  for (const Point& wait : operation.waits) {
    if (const auto outcome = wait.outcome()) {
      if (!outcome->ok()) return Inherit(*outcome);
      continue;
    }
    const Queue* other = wait.track->AsQueue();
    blocked |= other == nullptr || other->device != queue.device || wait.value > other->forwarded;
    waits_ += BytesOf(wire::Point{wait.track->id, wait.value});
  }
  for (const auto& buffer : operation.unallocated) {
    RETURN_IF_ERROR(buffer->device->lost);
    if (!buffer->error.ok()) return Inherit(buffer->error);
    blocked |= buffer->state == Buffer::State::kDeferred;
  }
  if (blocked || MustHoldBack(queue, operation)) return Start::kBlocked;

  if (operation.time_limit != absl::InfiniteDuration()) {
    limiter_({queue.shared_from_this(), operation.value}, operation);
  }
  if (operation.cross_copy) {
    RETURN_IF_ERROR(copier_({queue.shared_from_this(), operation.value}, *operation.cross_copy));
    queue.copying_since = MonotonicNanos();
    return Start::kBlocked;
  }
  if (operation.alone) queue.alone = operation.value;
  for (const Point& wait : operation.waits) {
    if (!wait.ended() && wait.track.get() != &queue)
      queue.device_waits.emplace_back(operation.value, wait);
  }
  const auto wait_count = static_cast<uint32_t>(waits_.size() / sizeof(wire::Point));
  queue.device->Send(wire::Operation{{queue.id, operation.value},
                                     operation.kind,
                                     operation.coalesce,
                                     operation.timed,
                                     wait_count},
                     waits_, operation.body);
  queue.forwarded = operation.value;
  if (!queue.running_since && queue.id != wire::kTransferQueue)
    queue.running_since = MonotonicNow();
  return Start::kDone;
}

bool Scheduler::StartHeld(Queue& queue) {
  bool moved = false;
  while (!queue.held.empty() && !queue.copying_since) {
    Operation& operation = queue.held.front();
    const auto start = TryStart(queue, operation);
    if (start.ok() && *start == Start::kBlocked) break;
    if (start.ok()) {
      observer_.OperationWaited(queue.device->info(), MonotonicNow() - operation.held_since);
      queue.held.pop_front();
    } else {
      FailOperation(queue, operation.value, wire::OperationName(operation.kind), start.status());
    }
    moved = true;
  }
  return moved;
}

void Scheduler::FinishCrossCopy(const Point& point, const absl::Status& outcome) {
  if (point.ended()) return;  // Its device was lost meanwhile.
  Queue& queue = *point.track->AsQueue();
  const int64_t start = std::exchange(queue.copying_since, std::nullopt).value_or(0);
  if (queue.held.front().timed) queue.timings.Add(point.value, start, MonotonicNanos());
  queue.held.pop_front();
  if (outcome.ok()) {
    Advance(queue, point.value);
  } else {
    FailOperation(queue, point.value, wire::OperationName(wire::OperationKind::kCopy), outcome);
  }
}

void Scheduler::FailOperation(Queue& queue, uint64_t value, std::string_view command,
                              const absl::Status& error) {
  Fail(
      queue, value,
      queue.device->Locate(BlameOperation(error, command, static_cast<uint64_t>(queue.id), value)));
}

void Scheduler::Advance(Track& track, uint64_t value) {
  track.timeline.Advance(value);
  Changed(track);
}

void Scheduler::Fail(Track& track, uint64_t value, const absl::Status& error) {
  if (!DetailOf(error).inherited()) observer_.CommandFailed(error);
  track.timeline.Fail(value, error);
  if (Queue* queue = track.AsQueue()) {
    while (!queue->held.empty() && queue->held.back().value >= value) queue->held.pop_back();
  }
  Changed(track);
}

void Scheduler::Lose(Track& track, const absl::Status& error) {
  track.timeline.Lose(error);
  if (Queue* queue = track.AsQueue()) queue->held.clear();
  Changed(track);
}

void Scheduler::Resume(const Point& seen) {
  Queue* queue = seen.track->AsQueue();
  // A queue that has been destroyed is no longer the worker's.
  if (queue != nullptr && queue->timeline.Resume(seen.value) &&
      queue->device->queues.contains(queue->id)) {
    queue->device->Send(wire::ResumeQueue{queue->id});
  }
}

void Scheduler::Changed(Track& track) {
  const uint64_t ended = track.timeline.ended();
  if (Queue* queue = track.AsQueue()) {
    for (auto& sizes = queue->queued_sizes; sizes.size() > track.timeline.submitted() - ended;
         sizes.pop_front()) {
      --queued_commands_;
      queued_bytes_ -= sizes.front();
    }
    if (queue->sampled && queue->sampled->first <= ended) {
      observer_.OperationEnded(queue->device->info(), MonotonicNow() - queue->sampled->second);
      queue->sampled.reset();
    }
    ReportRunTime(*queue);
    for (auto& waits = queue->device_waits; !waits.empty() && waits.front().first <= ended;)
      waits.pop_front();
    if (!queue->traced.empty()) TraceEnded(*queue);
  }
  events_.TrackChanged(track);
  if (!track.watchers.empty()) changed_.push_back(track.shared_from_this());
}

void Scheduler::ReportRunTime(Queue& queue) {
  if (!queue.running_since) return;
  const absl::Time now = MonotonicNow();
  const absl::Duration time = now - *queue.running_since;
  const bool idle = queue.timeline.ended() >= queue.forwarded;
  if (!idle && time < kRunReportInterval) return;
  observer_.QueueRan(queue.device->info(), time);
  queue.running_since = idle ? std::nullopt : std::optional(now);
}

void Scheduler::TraceEnded(Queue& queue) {
  const std::shared_ptr<Trace> trace = trace_.lock();
  for (auto& events = queue.traced; !events.empty(); events.pop_front()) {
    v1::TraceEvent& event = events.front();
    const auto outcome = queue.timeline.Outcome(event.point().value());
    if (!outcome) return;
    if (auto timing = queue.timings.Find(event.point().value()))
      *event.mutable_timing() = *std::move(timing);
    event.set_error(PrintableLine(outcome->message(), kMaxTracedTextBytes));
    if (trace != nullptr) trace->Add(std::move(event));
  }
}

void Scheduler::WhenEnded(const Point& point, absl::AnyInvocable<void()> watcher) {
  point.track->watchers.emplace(point.value, std::move(watcher));
  if (point.ended()) changed_.push_back(point.track);
}

void Scheduler::Settle() {
  for (bool moved = true; moved;) {
    while (!changed_.empty()) {
      const std::shared_ptr<Track> track = std::move(changed_.back());
      changed_.pop_back();
      auto& watchers = track->watchers;
      while (!watchers.empty() && watchers.begin()->first <= track->timeline.ended()) {
        watchers.extract(watchers.begin()).mapped()();
      }
    }
    moved = false;
    for (const auto& queue : blocked_) moved |= StartHeld(*queue);
    std::erase_if(blocked_, [](const auto& queue) { return queue->held.empty(); });
    moved |= !changed_.empty();
  }
}

}  // namespace acceld::core
