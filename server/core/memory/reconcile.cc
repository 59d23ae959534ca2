#include "server/core/memory/reconcile.h"

#include "base/status_macros.h"
#include "server/core/handlers/devices.h"

namespace acceld::core {
namespace {

// A worker's overhead is only an estimate.
constexpr uint64_t kStrayAllowanceBytes = 64 * kMiB;

absl::Status ChargeTaken(const Environment& environment, Device& device, uint64_t bytes,
                         std::string_view what) {
  Reservation& charge = device.charges[0].driver;
  if (const auto shortage = charge.TryGrow(bytes)) {
    // This has pools and spares give way.
    environment.ledger.Announce(*shortage);
    if (shortage->available + shortage->pooled < bytes)
      return shortage->ToError(absl::StrCat("take ", FormatSize(bytes), " for ", what));
    charge.Resize(charge.bytes() + bytes);
  }
  AllowWorkerMemory(device, environment.settings);
  return absl::OkStatus();
}

}  // namespace

absl::Status ChargeProgram(const Environment& environment, Program& program, uint64_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  RETURN_IF_ERROR(
      ChargeTaken(environment, *program.device, bytes, "the program's variables and code"));
  program.charged = bytes;
  return absl::OkStatus();
}

void RequestMeasurement(Device& device) {
  if (!device.started || !device.metered || device.measuring) return;
  worker::ControlRequest request;
  request.mutable_measure();
  device.measuring = device.link.messages->SendControl(request, -1).ok();
}

void OnMeasurement(SessionState& state, Device& device, const worker::ControlReply& reply) {
  device.measuring = false;
  device.metered = reply.has_unattributed_bytes();
  if (!device.metered || !device.lost.ok()) return;
  const uint64_t covered = device.info().worker_overhead_bytes() + kStrayAllowanceBytes;
  const uint64_t stray = reply.unattributed_bytes() - std::min(reply.unattributed_bytes(), covered);
  const uint64_t before = std::exchange(device.stray_charge, stray);
  if (stray <= before) {
    Reservation& charge = device.charges[0].driver;
    charge.Resize(charge.bytes() - (before - stray));
    return;
  }
  const absl::Status charged = ChargeTaken(state.session.environment(), device, stray - before,
                                           "kernels' stacks and the driver's libraries");
  if (charged.ok()) return;
  // Only the end of its process makes a driver give that back.
  v1::ErrorDetail detail = DetailOf(charged);
  detail.set_reason(v1::ERROR_REASON_DEVICE_LOST);
  detail.set_retryable(false);
  LoseDevice(state, device, Loss::kResources,
             MakeError(detail, absl::StrCat("the worker was ended: ", charged.message())));
}

}  // namespace acceld::core
