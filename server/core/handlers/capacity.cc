#include "server/core/handlers/capacity.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "acceld/v1/session.pb.h"
#include "base/api/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/core/catalog/catalog.h"
#include "server/core/workers/warm_workers.h"

namespace acceld::core {
namespace {

// The budget that would leave a new session the least, once its worker has been charged.
v1::Budget TightestBudget(const Environment& environment, const Tenant& tenant,
                          const v1::Device& device) {
  auto accounts = tenant.AccountsOf(device, 0);
  accounts.push_back(environment.budgets.NewSessionAccount(0, tenant.name(), {}));
  v1::Budget tightest;
  tightest.set_available_bytes(UINT64_MAX);
  for (const auto& account : accounts) {
    v1::Budget budget = environment.ledger.Describe(*account);
    if (budget.has_available_bytes() && budget.available_bytes() < tightest.available_bytes())
      tightest = std::move(budget);
  }
  return tightest;
}

}  // namespace

absl::StatusOr<v1::Room> FindCapacity(const Environment& environment, const Tenant& tenant,
                                      const v1::FindRoomRequest& request) {
  const auto catalog = environment.catalog.Get();
  ASSIGN_OR_RETURN(const auto matches, tenant.Select(*catalog, request.selector()));
  const v1::Device* best = nullptr;
  v1::Budget limit;
  absl::Status in_use;
  for (const CatalogDevice* match : matches) {
    const v1::Device& device = match->info;
    if (device.backend() != matches.front()->info.backend() ||
        environment.quarantine.Contains(device))
      continue;
    if (const absl::Status free = environment.warm_workers.CheckFree(*match); !free.ok()) {
      in_use.Update(free);
      continue;
    }
    v1::Budget tightest = TightestBudget(environment, tenant, device);
    if (best != nullptr && tightest.available_bytes() <= limit.available_bytes()) continue;
    best = &device;
    limit = std::move(tightest);
  }
  if (best == nullptr && !in_use.ok()) return in_use;
  if (best == nullptr)
    return MakeError(v1::ERROR_REASON_NO_DEVICE, matches.front()->info.name() + " is quarantined");
  const uint64_t overhead = best->worker_overhead_bytes();
  const uint64_t free = limit.available_bytes() - std::min(limit.available_bytes(), overhead);
  if (limit.available_bytes() < overhead || free < request.min_free_bytes()) {
    v1::ErrorDetail detail;
    detail.set_reason(v1::ERROR_REASON_OUT_OF_MEMORY);
    detail.set_retryable(true);
    v1::MemoryShortage& shortage = *detail.mutable_memory();
    shortage.set_required_bytes(request.min_free_bytes());
    shortage.set_available_bytes(free);
    shortage.set_budget(limit.name());
    shortage.set_limit_bytes(limit.hard_limit_bytes());
    return MakeError(detail, absl::StrCat(best->name(), " has ", FormatSize(free), " free within ",
                                          limit.name(), ", and a worker with ",
                                          FormatSize(request.min_free_bytes()), " does not fit"));
  }
  v1::Room room;
  room.set_device(best->name());
  room.set_free_bytes(free);
  room.set_rank(best->type());
  return room;
}

}  // namespace acceld::core
