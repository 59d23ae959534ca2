// Gives one session at a time a piece of hardware to itself, for a bounded time. Devices of any
// backend that have one UUID are one piece. Thread-safe; call it with no session's lock held.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <string>

#include "server/core/session/environment.h"
#include "server/core/util/call.h"

namespace acceld::core {

class Holds {
 private:
  struct Hardware;

 public:
  // The hold ends when this is destroyed, or at the daemon's limit.
  class Hold {
   public:
    Hold(Holds& holds, Hardware& hardware, uint64_t ticket)
        : holds_(holds), hardware_(hardware), ticket_(ticket) {}
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold();

    // Whether no other session's work has been on the hardware since Take returned.
    bool intact() const;

   private:
    friend class Holds;

    Holds& holds_;
    Hardware& hardware_;
    const uint64_t ticket_;
    Timers::Handle expiry_;
    bool drained_ = false;
  };

  explicit Holds(const Environment& environment);

  // The session that holds the device's hardware, or 0. Needs no lock.
  const std::atomic<uint64_t>& HolderOf(const v1::Device& device) const;
  // Waits for its turn, and then for other sessions' work and for workers that are starting.
  absl::StatusOr<std::unique_ptr<Hold>> Take(uint64_t session, const v1::Device& device,
                                             const Call& call);
  // For starting a worker, which takes time slices too. It waits for the holds that were asked
  // for earlier, and keeps later ones waiting, but holds back no work. Null if there are none.
  absl::StatusOr<std::unique_ptr<Hold>> AwaitGap(const v1::Device& device, const Call& call);

 private:
  struct Hardware {
    std::atomic<uint64_t> holder = 0;
    // Tickets in order of arrival. Only the first may hold.
    std::deque<uint64_t> line;
  };

  absl::Status AwaitTurn(const Hold& hold, uint64_t session, const Call& call);
  // Does nothing the second time.
  void Release(Hardware& hardware, uint64_t ticket);

  const Environment& environment_;
  // By UUID. It has all its entries from the start.
  std::map<std::string, Hardware> hardware_;
  // Guards the lines, and changes to the holders.
  absl::Mutex mutex_;
  absl::CondVar changed_;
  std::atomic<uint64_t> tickets_ = 0;
};

}  // namespace acceld::core
