// Ends a worker that makes no progress for too long: in a kernel, a compiler or its driver. No
// driver can stop one kernel alone. It looks a few times a second, and only while there is
// something to wait for. The session's lock guards it.
#pragma once

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/core/model/device.h"
#include "server/core/model/operation.h"
#include "server/core/model/point.h"
#include "server/core/scheduling/scheduler.h"
#include "server/core/util/observer.h"
#include "server/core/util/session_timers.h"
#include "server/core/util/settings.h"
#include "server/core/workers/running_devices.h"

namespace acceld::core {

class Watchdog {
 public:
  Watchdog(const SessionLimits& limits, RunningDevices& devices, Scheduler& scheduler,
           SessionTimers& timers, Observer& observer)
      : limits_(limits),
        devices_(devices),
        scheduler_(scheduler),
        timers_(timers),
        observer_(observer) {}

  // Call it whenever the session may have given a worker something to do.
  void Arm();
  // For an operation with a limit of its own, which counts from the end of the one before `point`.
  void EnforceTimeLimit(const Point& point, const Operation& operation);

 private:
  void Tick();
  absl::Status Examine(Device& device, absl::Time now) const;
  void Expire(Device& device, const absl::Status& cause);

  const SessionLimits& limits_;
  RunningDevices& devices_;
  Scheduler& scheduler_;
  SessionTimers& timers_;
  Observer& observer_;
  // Whether a tick is due.
  bool armed_ = false;
};

}  // namespace acceld::core
