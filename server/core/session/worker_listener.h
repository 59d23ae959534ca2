// Brings what a worker says, and its end, to its session. Its link's thread calls it, and takes the
// session's lock in each call.
#pragma once

#include <memory>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "server/core/catalog/quarantine.h"
#include "server/core/link/link.h"
#include "server/core/model/device.h"
#include "server/core/session/session.h"
#include "server/protocol/control.pb.h"

namespace acceld::core {

class WorkerListener final : public worker::Listener {
 public:
  WorkerListener(std::shared_ptr<Session> session, std::shared_ptr<Device> device)
      : session_(std::move(session)), device_(std::move(device)) {}

  absl::Status OnReplies(std::span<const worker::Reply> replies) override;
  absl::Status OnControl(const worker::ControlReply& reply) override;
  // The session goes on without it, but its memory stays charged.
  bool OnStuck(const absl::Status& cause) override;
  void OnExit(const absl::Status& cause) override;

 private:
  const std::shared_ptr<Session> session_;
  const std::shared_ptr<Device> device_;
  // Set while the worker is stuck.
  Quarantine::Entry quarantine_;
};

}  // namespace acceld::core
