// The control requests that a worker has yet to answer, and the replies that their callers have yet
// to take. A request is either awaited or abandoned, until its reply. The session's lock guards it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/api/errors.h"
#include "server/protocol/control.pb.h"

namespace acceld::core {

class ControlRpc {
 public:
  bool busy() const { return !awaited_.empty() || !abandoned_.empty(); }

  absl::Status CheckCapacity() const {
    if (awaited_.size() + abandoned_.size() < kMaxRequests) return absl::OkStatus();
    return LimitExceeded(kMaxRequests,
                         " loads and queries are waiting for the worker, which is the limit");
  }
  void Begin(uint64_t id) { awaited_[id]; }
  bool HasReply(uint64_t id) const { return awaited_.at(id).has_value(); }
  // The caller waits no longer.
  std::optional<worker::ControlReply> End(uint64_t id) {
    return std::move(awaited_.extract(id).mapped());
  }
  // After End, for a request that the worker has and has not answered.
  void Abandon(uint64_t id) { abandoned_.insert(id); }

  // Returns whether a caller awaits it. An error means that the worker has broken the protocol.
  absl::StatusOr<bool> Deliver(const worker::ControlReply& reply) {
    if (const auto request = awaited_.find(reply.id()); request != awaited_.end()) {
      request->second = reply;
      return true;
    }
    if (abandoned_.erase(reply.id()) > 0) return false;
    return Internal("it answers request ", reply.id(), ", which it was not sent");
  }

 private:
  // Each may keep a program's source in memory until the worker gets to it.
  static constexpr size_t kMaxRequests = 64;

  absl::flat_hash_map<uint64_t, std::optional<worker::ControlReply>> awaited_;
  absl::flat_hash_set<uint64_t> abandoned_;
};

}  // namespace acceld::core
