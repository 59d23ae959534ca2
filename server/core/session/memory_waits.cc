#include "server/core/session/memory_waits.h"

#include <algorithm>
#include <cstdint>

#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/core/accounting/ledger.h"
#include "server/core/session/session_state.h"
#include "server/core/swapping/shared_heap.h"

namespace acceld::core {

absl::StatusOr<std::shared_ptr<CapacityRequest>> AwaitCapacity(Session::Lock& state,
                                                               const v1::Device& device,
                                                               const Growth& growth,
                                                               const Call& call) {
  auto request = state->memory().swapping().Request(device, growth);
  if (request != nullptr) RETURN_IF_ERROR(state.Await(call, [&] { return request->decided; }));
  return request;
}

absl::Status RetryWithCapacity(Session& session, const Device& device, const Call& call,
                               absl::FunctionRef<absl::Status()> step) {
  const SharedHeap* heap = session.environment().shared_heaps.Of(device.info());
  for (uint64_t more = 256 * kMiB;; more *= 4) {
    absl::Status outcome = step();
    if (heap == nullptr || !heap->is_shared()) return outcome;
    Session::Lock state(session);
    if (outcome.ok()) {
      // The step stands even if the caller gives up.
      state.Await(call, [&] { return !state->memory().swapping().is_overdrawn(); }).IgnoreError();
      return outcome;
    }
    const v1::ErrorDetail detail = DetailOf(outcome);
    if (detail.reason() != v1::ERROR_REASON_OUT_OF_MEMORY || !device.lost().ok() ||
        (detail.has_memory() && detail.memory().budget() != "driver")) {
      return outcome;
    }
    const Ledger::Usage usage = session.environment().ledger.UsageOf(*heap->account());
    const uint64_t free = usage.limit - std::min(usage.limit, usage.used);
    ASSIGN_OR_RETURN(auto granted, AwaitCapacity(state, device.info(), {free + more}, call));
    if (granted->refusal && granted->refusal->available > free) {
      ASSIGN_OR_RETURN(granted,
                       AwaitCapacity(state, device.info(), {granted->refusal->available}, call));
    }
    if (granted->refusal || more > 4 * usage.limit) return outcome;
  }
}

}  // namespace acceld::core
