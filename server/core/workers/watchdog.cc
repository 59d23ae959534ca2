#include "server/core/workers/watchdog.h"

#include "server/core/handlers/devices.h"
#include "server/core/memory/reconcile.h"

namespace acceld::core {
namespace {

constexpr absl::Duration kWatchInterval = absl::Milliseconds(250);
constexpr absl::Duration kMaxOpenTime = absl::Minutes(2);

bool HasQuestions(const Device& device) {
  return !device.questions.empty() || !device.abandoned_questions.empty();
}
bool OwesReply(const Device& device) {
  return !device.freeing.empty() || device.descriptions_awaited > 0;
}

// Whether the device could be running its next operation.
bool IsRunnable(Queue& queue) {
  const uint64_t next = queue.timeline.ended() + 1;
  for (const auto& [value, wait] : queue.device_waits) {
    if (value > next) break;
    if (!wait.ended()) return false;
  }
  return queue.forwarded >= next;
}

absl::Status Overdue(std::string_view what, absl::Duration limit) {
  return MakeError(v1::ERROR_REASON_TIME_LIMIT,
                   absl::StrCat(what, " for more than the limit of ", absl::FormatDuration(limit),
                                ", so the device's worker was ended"));
}

absl::Status Examine(Device& device, const SessionLimits& limits, absl::Time now) {
  if (device.opening.Since(!device.started, 0, now) > kMaxOpenTime) {
    return DeviceLost("the driver has not opened the device after ",
                      absl::FormatDuration(kMaxOpenTime));
  }
  if (device.answering.Since(HasQuestions(device), device.answers, now) > limits.max_compile_time) {
    return Overdue("a program was being compiled or loaded", limits.max_compile_time);
  }
  for (const auto& [id, queue] : device.queues) {
    const uint64_t ended = queue->timeline.ended();
    if (queue->running.Since(IsRunnable(*queue), ended, now) > limits.max_kernel_time) {
      return BlameOperation(Overdue("it ran", limits.max_kernel_time), "operation",
                            static_cast<uint64_t>(id), ended + 1);
    }
  }
  if (device.replying.Since(OwesReply(device), device.replies, now) > limits.max_kernel_time) {
    return Overdue("the driver was stuck", limits.max_kernel_time);
  }
  return absl::OkStatus();
}

void Patrol(SessionState& state) {
  state.watched = false;
  const absl::Time now = state.session.environment().timers.Now();
  for (const auto& device : state.running) {
    if (!device->lost.ok()) continue;
    const absl::Status verdict = Examine(*device, state.session.limits(), now);
    if (verdict.ok()) {
      RequestMeasurement(*device);
      continue;
    }
    state.session.environment().observer.CommandFailed(verdict);
    LoseDevice(state, *device, Loss::kTimeLimit, verdict);
  }
}

}  // namespace

void KeepWatch(SessionState& state) {
  if (state.watched) return;
  state.watched = std::ranges::any_of(state.running, [&](const auto& device) {
    return device->lost.ok() && (state.scheduler.queued_commands() > 0 || !device->started ||
                                 HasQuestions(*device) || OwesReply(*device));
  });
  if (state.watched) state.session.After(kWatchInterval, Patrol);
}

}  // namespace acceld::core
