// An operation, from its validation until its worker has it. Plain data.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "base/bytes.h"
#include "server/core/model/buffer.h"
#include "server/core/model/point.h"
#include "server/protocol/wire.h"

namespace acceld::core {

// A copy between devices, which the daemon carries out itself.
struct CrossCopy {
  std::shared_ptr<Buffer> source;
  std::shared_ptr<Buffer> target;
  wire::ImageCopy places;
  // The copy's own, by which its transfers are judged against failures.
  wire::Submitter submitter{};
};

// Bytes that an operation was to write.
struct Output {
  std::shared_ptr<Buffer> buffer;
  wire::Range range;
};

struct SubmittedRequest;

struct Operation {
  void AddAccess(const wire::Range& range, wire::Access::Mode mode) {
    accesses += BytesOf(wire::Access{range, mode});
  }

  uint64_t value = 0;
  wire::OperationKind kind{};
  bool coalesce = false;
  bool timed = false;
  // Whether the worker gets it only when it can start, and nothing more of its queue until it has
  // ended. A worker that is blocked in the driver by other work would report its start and end
  // late, and the time limit would be wrong.
  bool alone = false;
  absl::Duration time_limit = absl::InfiniteDuration();
  // A launch's kernel, until the operation is submitted.
  std::string_view kernel;
  std::vector<Point> waits;
  // Those of its buffers that are still State::kDeferred.
  std::vector<std::shared_ptr<Buffer>> unallocated;
  std::string body;
  // The bytes of an update or a read.
  uint32_t inline_bytes = 0;
  // A run of wire::Accesses, to buffers of the queue's device.
  std::string accesses;
  // What it writes on other devices.
  std::vector<Output> foreign_outputs;
  wire::Submitter submitter{};
  // Set once it is known to fail. It still takes its turn in the worker, which marks its outputs.
  absl::Status error;
  wire::Refusal refusal = wire::Refusal::kNone;
  // What it stands for beyond its body, towards the session's limit on queued bytes.
  uint64_t implied_bytes = 0;
  std::optional<CrossCopy> cross_copy;
  // Set once it is pending in the daemon.
  absl::Time pending_since;
  // Set if it became pending while the session had a gate that had not ended.
  std::shared_ptr<const SubmittedRequest> request;
};

}  // namespace acceld::core
