#include "server/core/memory/driver_memory.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/core/model/buffer.h"
#include "server/core/model/device_memory.h"

namespace acceld::core {
namespace {

// A worker's overhead is only an estimate.
constexpr uint64_t kOverheadToleranceBytes = 64 * kMiB;

absl::Status ChargeTaken(const Ledger& ledger, Device& device, uint64_t bytes,
                         std::string_view what) {
  if (const auto shortage = device.memory().ChargeDriver(bytes)) {
    // This has pools and warm workers give way.
    ledger.Announce(*shortage);
    if (!shortage->FitsAfterTrimming())
      return shortage->ToError(absl::StrCat("take ", FormatSize(bytes), " for ", what));
  }
  device.RaiseMemoryLimit();
  return absl::OkStatus();
}

}  // namespace

absl::Status ChargeProgram(const Ledger& ledger, Program& program, uint64_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  RETURN_IF_ERROR(ChargeTaken(ledger, *program.device, bytes, "the program's variables and code"));
  program.charged = bytes;
  return absl::OkStatus();
}

absl::Status GrantWorkspace(const Ledger& ledger, Device& device, uint64_t bytes) {
  // A library that has just started has taken much by itself. If that waited for the next sample,
  // the session might fill its budget first, and lose its worker.
  RequestMeasurement(device);
  bytes = std::min(bytes, kAbsurdSize);
  worker::ControlRequest answer;
  worker::ControlRequest::WorkspaceGrant& grant = *answer.mutable_workspace_grant();
  grant.set_is_coming(!device.memory().FitsOnDeviceNow(bytes));
  const absl::Status charged = ChargeTaken(ledger, device, bytes, "an operator's temporary memory");
  if (charged.ok()) {
    device.memory().AddWorkspace(bytes);
  } else {
    *grant.mutable_error() = ToProto(charged);
  }
  return device.worker().messages()->SendControl(answer, /*attachment=*/-1);
}

void RequestMeasurement(Device& device) {
  if (!device.worker().started() || !device.memory().can_measure()) return;
  worker::ControlRequest request;
  request.mutable_measure();
  if (device.worker().messages()->SendControl(request, /*attachment=*/-1).ok())
    device.memory().BeginMeasurement();
}

absl::Status ApplyMeasurement(const Ledger& ledger, Device& device,
                              const worker::ControlReply& reply) {
  DeviceMemory& memory = device.memory();
  memory.EndMeasurement(reply.has_unattributed_bytes());
  // A driver's figure may lag behind gigabytes that have just been swapped out.
  if (!reply.has_unattributed_bytes() || !device.lost().ok() || memory.swapped_bytes() > 0)
    return absl::OkStatus();
  const uint64_t covered = device.info().worker_overhead_bytes() + kOverheadToleranceBytes;
  const uint64_t bytes = reply.unattributed_bytes() - std::min(reply.unattributed_bytes(), covered);
  const uint64_t before = memory.ExchangeUnattributed(bytes);
  if (bytes <= before) {
    memory.RefundDriver(before - bytes);
    return absl::OkStatus();
  }
  const absl::Status charged =
      ChargeTaken(ledger, device, bytes - before, "kernels' stacks and the driver's libraries");
  if (charged.ok()) return charged;
  // Only the end of its process makes a driver give that back.
  v1::ErrorDetail detail = DetailOf(charged);
  detail.set_reason(v1::ERROR_REASON_DEVICE_LOST);
  detail.set_retryable(false);
  return MakeError(detail, absl::StrCat("the worker was ended: ", charged.message()));
}

}  // namespace acceld::core
