// The tenants of a running daemon, and telling which one a call is from. Thread-safe.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/session.pb.h"
#include "server/core/accounting/budgets.h"
#include "server/core/accounting/ledger.h"
#include "server/core/catalog/catalog.h"
#include "server/core/tenancy/policy.h"
#include "server/core/tenancy/shared_buffer_registry.h"
#include "server/core/util/retry_cache.h"

namespace acceld::core {

// It lasts through reloads for as long as its name does.
class Tenant : public std::enable_shared_from_this<Tenant> {
 public:
  // One of a limited number, until it is destroyed.
  using Permit = std::shared_ptr<void>;

  Tenant(const Budgets& budgets, Ledger& ledger, const Policy& policy);

  const std::string& name() const { return name_; }
  std::shared_ptr<const Policy> policy() const;
  void Apply(const Policy& policy);
  // Call it after Budgets::Update.
  void UpdateAccounts();

  bool MayUse(const v1::Device& device) const;
  // Catalog::Select, among the devices that it may use.
  absl::StatusOr<std::vector<const CatalogDevice*>> Select(
      const Catalog& catalog, const v1::DeviceSelector& selector) const;
  // What its memory on `device`'s heap number `heap` is charged to, beside its session.
  std::vector<std::shared_ptr<Account>> AccountsOf(const v1::Device& device, int heap) const;
  // Its total, and its other budgets that have a limit.
  std::vector<v1::Budget> ListBudgets() const;

  absl::StatusOr<Permit> TakeWorker() { return Take(workers_, policy()->max_workers, "workers"); }
  absl::StatusOr<Permit> TakeCall() {
    return Take(calls_, policy()->max_calls, "calls in progress");
  }
  absl::Status AtLimit(uint32_t limit, std::string_view things) const;

  // For the calls that open and end sessions. A session has its own for the others.
  RetryCache& retries() { return retries_; }
  SharedBufferRegistry& shared_buffers() { return shared_buffers_; }

 private:
  absl::StatusOr<Permit> Take(std::atomic<uint32_t>& count, uint32_t limit,
                              std::string_view things);
  // Makes any account that is missing, and gives each its limits.
  void SetLimits() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string name_;
  const Budgets& budgets_;
  Ledger& ledger_;
  std::atomic<uint32_t> workers_ = 0;
  std::atomic<uint32_t> calls_ = 0;
  RetryCache retries_;
  SharedBufferRegistry shared_buffers_;

  mutable absl::Mutex mutex_;
  std::shared_ptr<const Policy> policy_ ABSL_GUARDED_BY(mutex_);
  // By their names in Allowances. It has all that could have a limit.
  mutable std::map<std::string, std::shared_ptr<Account>, std::less<>> accounts_
      ABSL_GUARDED_BY(mutex_);
};

struct Caller {
  // Whether what belongs to the tenant `owner`, or with no name to all, is open to it.
  bool MaySee(std::string_view owner) const {
    return owner.empty() || owner == tenant->name() || tenant->policy()->admin;
  }
  // Its Unix user's name, or empty. It may wait for a directory service, and so may Describe.
  std::string User() const;
  // `tenant "ops" (user root)` or `tenant "ci" (from 10.0.0.5)`.
  std::string Describe() const;

  std::shared_ptr<Tenant> tenant;
  Credentials credentials;
};

// The error for a caller whom Tenants no longer Knows.
absl::Status Revoked();

class Tenants {
 public:
  Tenants(const Budgets& budgets, Ledger& ledger, const TenantConfig& config);

  void Apply(const TenantConfig& config);
  // A token decides, and must be known. Without one a certificate does, and then the user.
  absl::StatusOr<Caller> Identify(Credentials credentials) const;
  // Whether its credentials are still those of its tenant.
  bool Knows(const Caller& caller) const;
  // Whether callers become that tenant without showing who they are.
  bool IsOpenToAll(const Tenant& tenant) const;
  std::vector<std::shared_ptr<Tenant>> List() const;

 private:
  struct Snapshot {
    TenantConfig config;
    // One for each of the configuration's, but null for one that is `per_user`.
    std::vector<std::shared_ptr<Tenant>> tenants;
    bool has_only_default = false;
  };

  std::shared_ptr<const Snapshot> snapshot() const;
  absl::StatusOr<std::shared_ptr<Tenant>> TenantOfUser(uid_t user) const;

  const Budgets& budgets_;
  Ledger& ledger_;
  mutable absl::Mutex mutex_;
  std::shared_ptr<const Snapshot> snapshot_ ABSL_GUARDED_BY(mutex_) = std::make_shared<Snapshot>();
  // The tenants that the `per_user` policy has made, each at its user's first call.
  mutable std::map<uid_t, std::shared_ptr<Tenant>> of_users_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace acceld::core
