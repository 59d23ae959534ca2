// The ledger's accounts for this host's heaps, backends and devices. Immutable once made.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/core/accounting/ledger.h"
#include "server/core/catalog/catalog.h"

namespace acceld::core {

// Rules such as "cuda=50%", "cuda:0=8GiB", "heap:host=16GB" and "session=1GiB".
struct BudgetRules {
  std::vector<std::string> soft;
  std::vector<std::string> hard;
};

// A size, or a share of some memory.
struct Amount {
  // "8GiB" or "50%".
  static absl::StatusOr<Amount> Parse(std::string_view text);
  uint64_t Of(uint64_t whole) const;

  uint64_t bytes = 0;
  std::optional<double> percent;
};

// Whether it has the form of "cuda" or "cuda:0", on whatever host.
bool NamesBackendOrDevice(std::string_view name);

class Budgets {
 public:
  // A rule for a backend or device that this host lacks is logged and ignored.
  static absl::StatusOr<Budgets> Create(const Catalog& catalog, const BudgetRules& rules);

  // Heaps, then backends, then devices.
  const std::vector<std::shared_ptr<Account>>& accounts() const { return accounts_; }
  const std::shared_ptr<Account>& Heap(std::string_view id) const;
  // What 100% of one of them is.
  uint64_t SizeOf(const Account& account) const { return sizes_.at(account.name()); }
  // What memory on `device`'s heap number `heap` is charged to, besides its session.
  std::vector<std::shared_ptr<Account>> AccountsOf(const v1::Device& device, int heap) const;
  // The least hard limit on the device's own memory.
  uint64_t LimitOf(const v1::Device& device) const;
  // The daemon's limits, lowered to those `wanted`.
  std::shared_ptr<Account> NewSessionAccount(uint64_t id, const std::string& tenant,
                                             const Limits& wanted) const;

 private:
  const std::shared_ptr<Account>& Named(std::string_view name) const;

  std::vector<std::shared_ptr<Account>> accounts_;
  Limits session_limits_;
  std::map<std::string, uint64_t> sizes_;
};

}  // namespace acceld::core
