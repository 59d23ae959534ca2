// What all sessions share. It outlives them, and everything in it is thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"
#include "base/thread_group.h"
#include "server/core/accounting/budgets.h"
#include "server/core/accounting/ledger.h"
#include "server/core/catalog/catalog.h"
#include "server/core/catalog/quarantine.h"
#include "server/core/link/link.h"
#include "server/core/util/timers.h"

namespace acceld::core {

// Those of a session's limits that its tenant may have its own values for.
struct SessionLimits {
  uint32_t max_objects = 1 << 21;
  uint64_t max_queued_bytes = 64 * kMiB;
  absl::Duration max_kernel_time = absl::Hours(1);
  absl::Duration max_compile_time = absl::Minutes(10);
};

struct Settings {
  std::string worker_program;
  // Empty for no caches. The sizes are for each tenant.
  std::string cache_dir;
  uint64_t cache_bytes = kGiB;
  uint64_t upload_cache_bytes = 8 * kGiB;
  // For each device that is in demand.
  uint32_t spare_workers = 1;
  bool native_graphs = true;
  // Of the host's memory, beside its buffers.
  uint64_t max_worker_memory = 4 * kGiB;
  // How long a worker may take to die. Giving back tens of GiB takes seconds.
  absl::Duration quarantine_after = absl::Seconds(30);

  absl::Duration default_lease = absl::Seconds(30);
  absl::Duration max_lease = absl::Hours(1);
  uint32_t max_sessions = 1024;
  // How long a benchmark may have hardware to itself.
  absl::Duration max_hold = absl::Seconds(5);

  // Each of these is for one session.
  uint32_t max_queued_commands = 65536;
  uint32_t max_batch_commands = 4096;
  uint32_t max_calls = 64;
  uint32_t max_queues_per_device = 64;
  SessionLimits session_limits;
};

// Why a worker ended before its session let it go.
enum class Loss : uint8_t {
  // It died, or its driver reported the device lost.
  kCrash,
  kTimeLimit,
  // It took more memory, processes or files than it may.
  kResources,
  kStuck,
  kFailedStart,
};

enum class LoadResult : uint8_t { kCompiled, kCached, kBinary, kFailed };

// Told what happens, for metrics. Called from any thread, with locks held.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual void CommandsReceived(std::string_view /*command*/, uint64_t /*count*/) {}
  // Not for work that only inherits a failure, nor for a unary call that is refused.
  virtual void CommandFailed(const absl::Status& /*error*/) {}
  // From acceptance to end, for a sample of the operations: one at a time on each queue.
  virtual void OperationEnded(const v1::Device& /*device*/, absl::Duration /*latency*/) {}
  // For an operation that the daemon had to hold back, once it goes to its worker.
  virtual void OperationWaited(const v1::Device& /*device*/, absl::Duration /*wait*/) {}
  // A worker has had operations of one queue for so much longer.
  virtual void QueueRan(const v1::Device& /*device*/, absl::Duration /*time*/) {}
  virtual void ProgramLoaded(const v1::Device& /*device*/, LoadResult /*result*/,
                             absl::Duration /*time*/) {}
  virtual void BytesMoved(const v1::Device& /*device*/, bool /*upload*/, uint64_t /*bytes*/) {}
  virtual void UploadCacheUsed(bool /*hit*/) {}
  virtual void WorkerStarted(const v1::Device& /*device*/) {}
  // Not for one that its session closed.
  virtual void WorkerLost(const v1::Device& /*device*/, Loss /*cause*/) {}
  virtual void Pressure(const v1::PressureEvent& /*event*/) {}
};

class Holds;
class Session;
class Spares;

struct Environment {
  const Settings& settings;
  const Catalog& catalog;
  const Budgets& budgets;
  Ledger& ledger;
  Timers& timers;
  ThreadGroup& threads;
  worker::Launcher& launcher;
  Spares& spares;
  Holds& holds;
  Quarantine& quarantine;
  Observer& observer;
  // Asks every worker to give back its pooled memory. Returns at once.
  std::function<void()> trim_pools;
  // The open ones, oldest first.
  std::function<std::vector<std::shared_ptr<Session>>()> sessions;
};

}  // namespace acceld::core
