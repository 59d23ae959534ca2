#include "server/core/validation/validator.h"

#include <cstddef>
#include <utility>

#include "absl/time/time.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/status_macros.h"
#include "server/core/model/point.h"
#include "server/core/validation/arguments.h"
#include "server/core/validation/checks.h"
#include "server/core/validation/operations/graph.h"
#include "server/core/validation/operations/operations.h"
#include "server/protocol/wire.h"

namespace acceld::core {
namespace {

constexpr int kMaxWaits = 256;
constexpr size_t kMaxRefusedWaits = 4096;

}  // namespace

std::string_view OperationName(const v1::SubmitRequest& request) {
  std::string_view name = "operation";
  VisitOperation(request,
                 [&](wire::OperationKind kind, const auto&) { name = wire::OperationName(kind); });
  return name;
}

absl::Status Validator::Validate(const v1::SubmitRequest& request, const Queue& queue) {
  builder_.Begin(queue.device.get());
  Operation& operation = builder_.operation();
  operation.coalesce = request.coalesce() && !request.has_time_limit() && !request.has_read();
  operation.submitter.caller = request.caller();
  operation.timed = request.timed();
  operation.alone = request.has_time_limit();
  if (request.timed()) RETURN_IF_ERROR(CheckFeature(queue.device->info(), v1::FEATURE_TIMESTAMPS));
  operation.time_limit = absl::InfiniteDuration();
  if (request.has_time_limit()) {
    ASSIGN_OR_RETURN(operation.time_limit,
                     ReadTimeLimit(/*present=*/true, request.time_limit(), operation.time_limit));
  }

  if (request.waits_size() > kMaxWaits) {
    return InvalidArgument("it has ", request.waits_size(), " waits; the limit is ", kMaxWaits);
  }
  for (const v1::SyncPoint& wait : request.waits()) {
    ASSIGN_OR_RETURN(Point point, builder_.objects().FindPoint(wait));
    operation.waits.push_back(std::move(point));
  }
  if (request.has_invalid()) return InvalidArgument(request.invalid());
  return CheckOperation(request, builder_);
}

void Validator::Refuse(const v1::SubmitRequest& request, const absl::Status& error,
                       const Device* device) {
  builder_.Begin(device);
  Operation& operation = builder_.operation();
  operation.submitter.caller = request.caller();
  operation.kind = wire::OperationKind::kBarrier;
  operation.error = error;
  operation.refusal = wire::Refusal::kInvalid;
  for (const v1::SyncPoint& wait : request.waits()) {
    if (operation.waits.size() == kMaxRefusedWaits) break;
    if (auto point = builder_.objects().FindPoint(wait); point.ok())
      operation.waits.push_back(*std::move(point));
  }
  VisitOperation(request,
                 [&](wire::OperationKind, const auto& message) { AddOutputs(message, builder_); });
  for (const v1::BufferRange& range : request.invalid_outputs()) builder_.AddOutput(range);
  // Then the operation itself may well be right.
  const v1::ErrorDetail detail = DetailOf(error);
  if (detail.inherited() || detail.reason() == v1::ERROR_REASON_DEVICE_LOST ||
      detail.reason() == v1::ERROR_REASON_TIME_LIMIT) {
    operation.refusal = wire::Refusal::kNone;
  }
}

absl::StatusOr<std::string> Validator::ValidateGraph(const v1::CreateGraphRequest& request,
                                                     Graph& graph) {
  builder_.Begin(graph.device.get());
  const absl::Status verdict = CheckGraph(request, graph, builder_);
  // A graph's megabytes are not worth keeping for the next operation.
  std::string nodes = std::exchange(builder_.operation(), {}).body;
  RETURN_IF_ERROR(verdict);
  return nodes;
}

}  // namespace acceld::core
