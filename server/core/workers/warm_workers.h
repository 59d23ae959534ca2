// Workers that open a device ahead of need, so that a session does not wait for the driver. A spare
// has run nothing, and serves one session like any other worker. It is charged as pooled memory,
// starts only where that stays within every soft limit, and ends under pressure. Thread-safe.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "server/core/link/link.h"
#include "server/core/session/environment.h"

namespace acceld::core {

// What a worker's rings and staging take of the host's memory.
inline uint64_t ChannelBytes() { return wire::kStagingBytes + RingChannel::kMemorySize; }

class Spares {
 public:
  struct Worker {
    worker::Link link;
    // Whether it has said already that the device is open.
    bool started = false;
  };

  explicit Spares(const Environment& environment) : environment_(environment) {}

  // From now on, keeps spares for `device`.
  void Provide(const CatalogDevice& device);
  // A spare, or else a new worker. `charge` comes first, and finds a spare's room refunded; its
  // error changes nothing. `listener` may be called before this returns.
  absl::StatusOr<Worker> Take(const CatalogDevice& device, absl::FunctionRef<absl::Status()> charge,
                              std::unique_ptr<worker::Listener> listener);

  // These two return at once, and may be called under the ledger's lock.
  void ReplenishSoon();
  // Ends the spares that are charged to this budget.
  void RelieveSoon(std::string budget);

  // Those that are ready, by device.
  std::map<std::string, uint32_t> Count() const;
  // Whether one is opening that hardware now. None begins to while a session holds it.
  bool IsStartingOn(const v1::Device& device) const;
  // Ends them all, for good.
  void Stop();

 private:
  struct Spare;
  class Relay;

  absl::StatusOr<worker::Link> StartWorker(const CatalogDevice& device,
                                           std::unique_ptr<worker::Listener> listener) const;
  void Replenish();
  bool Add(const CatalogDevice& device) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Relieve();
  void EndIf(absl::FunctionRef<bool(const Spare&)> doomed) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Environment& environment_;
  std::atomic<bool> replenish_scheduled_ = false;

  absl::Mutex pressure_mutex_;
  std::set<std::string> pressed_budgets_ ABSL_GUARDED_BY(pressure_mutex_);

  // Taken inside a session's lock, and outside the ledger's.
  mutable absl::Mutex mutex_;
  std::set<const CatalogDevice*> wanted_ ABSL_GUARDED_BY(mutex_);
  // Oldest first.
  std::vector<std::shared_ptr<Spare>> spares_ ABSL_GUARDED_BY(mutex_);
  absl::Time quiet_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace acceld::core
