#include "server/core/tenancy/tenants.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/crypto.h"
#include "base/os/host.h"
#include "base/os/peer_user.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::core {
namespace {

constexpr size_t kMaxUserTenants = 1024;

// The most particular allowance for the budget `name`, of which `whole` is 100%.
std::optional<uint64_t> LimitOn(const Allowances& allowances, std::string_view name,
                                uint64_t whole) {
  auto found = allowances.find(name);
  if (found == allowances.end() && name.starts_with("heap:")) found = allowances.find(kEachHeap);
  return found == allowances.end() ? std::nullopt : std::optional(found->second.Of(whole));
}

absl::Status Unknown(const Credentials& credentials) {
  std::string why = "the call has no token, and this daemon needs one";
  if (!credentials.token_sha256.empty()) {
    why = "no tenant has the call's token";
  } else if (!credentials.certificate_names.empty()) {
    why = "no tenant has the certificate of " +
          PrintableLine(absl::StrJoin(credentials.certificate_names, ", "), 200);
  } else if (credentials.user) {
    why = absl::StrCat("no tenant has user ", *credentials.user, ", and the call has no token");
  }
  return MakeError(v1::ERROR_REASON_UNAUTHENTICATED,
                   why + "; ask whoever runs the daemon to add you to its config file");
}

absl::Status CheckOwner(const TenantConfig& config, std::optional<uid_t> user) {
  if (!config.owner || user == config.owner || user == uid_t{0}) return absl::OkStatus();
  const std::string rule = "this daemon has no tenants, so it serves only its own user and root";
  constexpr std::string_view kRemedy =
      "ask whoever runs it to give you a tenant in a --config file (docs/security.md)";
  return MakeError(
      v1::ERROR_REASON_UNAUTHENTICATED,
      user ? absl::StrCat(rule, ", not user ", *user, "; start a daemon of your own, or ", kRemedy)
           : absl::StrCat(rule,
                          ", and cannot tell whose this connection is; use its Unix socket, or ",
                          kRemedy));
}

// No configured tenant's name has a dot. A user's name could pass to another user, with the caches.
Policy ForUser(Policy policy, uid_t user) {
  absl::StrAppend(&policy.name, ".", user);
  return policy;
}

const Policy* PerUserPolicy(const TenantConfig& config) {
  const auto found = std::ranges::find(config.tenants, true, &Policy::per_user);
  return found == config.tenants.end() ? nullptr : &*found;
}

// Null if none of them has the credentials.
const Policy* Find(const TenantConfig& config, const Credentials& credentials) {
  const Policy* by_token = nullptr;
  const Policy* by_certificate = nullptr;
  const Policy* by_user = nullptr;
  const Policy* anonymous = nullptr;
  // It looks at every token, so that the time tells nothing of them.
  for (const Policy& policy : config.tenants) {
    for (const std::string& sha256 : policy.token_sha256s) {
      if (SecretsEqual(sha256, credentials.token_sha256)) by_token = &policy;
    }
    if (by_certificate == nullptr &&
        std::ranges::find_first_of(policy.certificate_names, credentials.certificate_names) !=
            policy.certificate_names.end()) {
      by_certificate = &policy;
    }
    if (std::ranges::count(policy.users, credentials.user) > 0) by_user = &policy;
    if (policy.name == config.anonymous) anonymous = &policy;
  }
  if (!credentials.token_sha256.empty()) return by_token;
  if (by_certificate != nullptr) return by_certificate;
  if (by_user == nullptr && credentials.user) by_user = PerUserPolicy(config);
  return by_user != nullptr ? by_user : anonymous;
}

}  // namespace

Tenant::Tenant(const Budgets& budgets, Ledger& ledger, const Policy& policy)
    : name_(policy.name), budgets_(budgets), ledger_(ledger) {
  Apply(policy);
}

std::shared_ptr<const Policy> Tenant::policy() const {
  const absl::MutexLock lock(mutex_);
  return policy_;
}

void Tenant::Apply(const Policy& policy) {
  const absl::MutexLock lock(mutex_);
  policy_ = std::make_shared<Policy>(policy);
  SetLimits();
}

void Tenant::UpdateAccounts() {
  const absl::MutexLock lock(mutex_);
  SetLimits();
}

void Tenant::SetLimits() const {
  const auto limit = [&](std::string_view part, uint64_t whole) {
    mutex_.AssertHeld();
    std::shared_ptr<Account>& account = accounts_[std::string(part)];
    if (account == nullptr) {
      const std::string name = part == kAllMemory ? name_ : absl::StrCat(name_, "/", part);
      account =
          std::make_shared<Account>("tenant:" + name, v1::Budget::SCOPE_TENANT, Limits(), name_);
    }
    ledger_.SetLimits(*account, {LimitOn(policy_->soft_budgets, part, whole),
                                 LimitOn(policy_->hard_budgets, part, whole)});
  };
  limit(kAllMemory, 0);
  limit(kPinnedMemory, budgets_.SizeOf(*budgets_.Heap(kHostHeapId)));
  for (const auto& shared : budgets_.accounts()) limit(shared->name(), budgets_.SizeOf(*shared));
}

bool Tenant::MayUse(const v1::Device& device) const {
  if (!device.owner().empty() && device.owner() != name_) return false;
  const auto rules = policy();
  const auto& allowed = rules->devices;
  return !allowed ||
         std::ranges::any_of(*allowed, [&](const auto& name) { return HasName(device, name); });
}

absl::StatusOr<std::vector<const CatalogDevice*>> Tenant::Select(
    const Catalog& catalog, const v1::DeviceSelector& selector) const {
  ASSIGN_OR_RETURN(auto matches, catalog.Select(selector));
  const v1::Device& best = matches.front()->info;
  std::erase_if(matches, [this](const CatalogDevice* device) { return !MayUse(device->info); });
  if (MeansAny(selector.name())) {
    std::set<std::string_view> seen;
    std::erase_if(matches, [&](const CatalogDevice* device) {
      return !seen.insert(device->info.uuid()).second;
    });
  }
  if (!matches.empty()) return matches;
  return MakeError(v1::ERROR_REASON_PERMISSION_DENIED,
                   absl::StrCat("tenant \"", name_, "\" may not use ", best.name()));
}

std::vector<std::shared_ptr<Account>> Tenant::AccountsOf(const v1::Device& device, int heap) const {
  const auto shared = budgets_.AccountsOf(device, heap);
  auto accounts = shared;
  const absl::MutexLock lock(mutex_);
  accounts.push_back(accounts_.find(kAllMemory)->second);
  for (const auto& whole : shared) {
    // The device may have appeared while a reload was removing this tenant.
    if (!accounts_.contains(whole->name())) SetLimits();
    accounts.push_back(accounts_.at(whole->name()));
  }
  if (heap > 0 && device.heaps(heap).id() == kHostHeapId)
    accounts.push_back(accounts_.find(kPinnedMemory)->second);
  return accounts;
}

std::vector<v1::Budget> Tenant::ListBudgets() const {
  std::vector<v1::Budget> listed;
  const absl::MutexLock lock(mutex_);
  for (const auto& [part, account] : accounts_) {
    v1::Budget budget = ledger_.Describe(*account);
    if (part == kAllMemory || budget.has_soft_limit_bytes()) listed.push_back(std::move(budget));
  }
  std::ranges::sort(listed, {}, &v1::Budget::name);
  return listed;
}

absl::Status Tenant::AtLimit(uint32_t limit, std::string_view things) const {
  v1::ErrorDetail detail;
  detail.set_reason(v1::ERROR_REASON_LIMIT_EXCEEDED);
  detail.set_retryable(true);
  return MakeError(detail, absl::StrCat("tenant \"", name_, "\" has ", limit, " ", things,
                                        ", which is its limit"));
}

absl::StatusOr<Tenant::Permit> Tenant::Take(std::atomic<uint32_t>& count, uint32_t limit,
                                            std::string_view things) {
  const bool granted = count.fetch_add(1) < limit;
  Permit permit(&count, [self = shared_from_this(), &count](void*) { count.fetch_sub(1); });
  if (!granted) return AtLimit(limit, things);
  return permit;
}

std::string Caller::User() const { return credentials.user ? UserName(*credentials.user) : ""; }

std::string Caller::Describe() const {
  std::string text = absl::StrCat("tenant \"", tenant->name(), "\"");
  if (credentials.user) return absl::StrCat(text, " (user ", User(), ")");
  return credentials.host.empty() ? text : absl::StrCat(text, " (from ", credentials.host, ")");
}

absl::Status Revoked() {
  return MakeError(v1::ERROR_REASON_UNAUTHENTICATED, "the credentials have been revoked");
}

Tenants::Tenants(const Budgets& budgets, Ledger& ledger, const TenantConfig& config)
    : budgets_(budgets), ledger_(ledger) {
  Apply(config);
}

std::shared_ptr<const Tenants::Snapshot> Tenants::snapshot() const {
  const absl::MutexLock lock(mutex_);
  return snapshot_;
}

void Tenants::Apply(const TenantConfig& config) {
  auto next = std::make_shared<Snapshot>(config);
  next->has_only_default = config.tenants.empty();
  if (next->has_only_default) {
    next->config.tenants.push_back({.name = "default",
                                    .admin = true,
                                    .export_memory = true,
                                    .max_sessions = UINT32_MAX,
                                    .max_workers = UINT32_MAX,
                                    .max_calls = UINT32_MAX,
                                    .priority = v1::PRIORITY_HIGH});
  }
  const absl::MutexLock lock(mutex_);
  for (const Policy& policy : next->config.tenants) {
    const auto known = std::ranges::find_if(snapshot_->tenants, [&](const auto& tenant) {
      return tenant != nullptr && tenant->name() == policy.name;
    });
    if (policy.per_user) {
      next->tenants.emplace_back();
    } else if (known == snapshot_->tenants.end()) {
      next->tenants.push_back(std::make_shared<Tenant>(budgets_, ledger_, policy));
    } else {
      next->tenants.emplace_back(*known)->Apply(policy);
    }
  }
  const Policy* per_user = PerUserPolicy(next->config);
  std::erase_if(of_users_, [&](const auto& entry) {
    return per_user == nullptr || ForUser(*per_user, entry.first).name != entry.second->name();
  });
  for (const auto& [user, tenant] : of_users_) tenant->Apply(ForUser(*per_user, user));
  snapshot_ = std::move(next);
}

absl::StatusOr<std::shared_ptr<Tenant>> Tenants::TenantOfUser(uid_t user) const {
  const absl::MutexLock lock(mutex_);
  if (const auto known = of_users_.find(user); known != of_users_.end()) return known->second;
  const Policy* policy = PerUserPolicy(snapshot_->config);
  if (policy == nullptr) return Revoked();
  // Rootless containers give one person thousands of users.
  if (of_users_.size() >= kMaxUserTenants)
    std::erase_if(of_users_, [](const auto& entry) { return entry.second.use_count() == 1; });
  if (of_users_.size() >= kMaxUserTenants)
    return LimitExceeded("the daemon serves ", kMaxUserTenants, " local users, which is its limit");
  return of_users_[user] = std::make_shared<Tenant>(budgets_, ledger_, ForUser(*policy, user));
}

absl::StatusOr<Caller> Tenants::Identify(Credentials credentials) const {
  if (credentials.certificate_is_trusted && !credentials.certificate_is_trusted()) return Revoked();
  const auto present = snapshot();
  if (present->has_only_default) {
    RETURN_IF_ERROR(CheckOwner(present->config, credentials.user));
    credentials.token_sha256.clear();
    return Caller{present->tenants.front(), std::move(credentials)};
  }
  const Policy* policy = Find(present->config, credentials);
  if (policy == nullptr) return Unknown(credentials);
  auto tenant = present->tenants[policy - present->config.tenants.data()];
  if (policy->per_user && credentials.user) {
    ASSIGN_OR_RETURN(tenant, TenantOfUser(*credentials.user));
  }
  return Caller{std::move(tenant), std::move(credentials)};
}

bool Tenants::Knows(const Caller& caller) const {
  const auto now = Identify(caller.credentials);
  return now.ok() && now->tenant == caller.tenant;
}

bool Tenants::IsOpenToAll(const Tenant& tenant) const {
  const auto present = snapshot();
  return present->has_only_default ? !present->config.owner
                                   : tenant.name() == present->config.anonymous;
}

std::vector<std::shared_ptr<Tenant>> Tenants::List() const {
  const absl::MutexLock lock(mutex_);
  std::vector<std::shared_ptr<Tenant>> tenants = snapshot_->tenants;
  std::erase(tenants, nullptr);
  for (const auto& [user, tenant] : of_users_) tenants.push_back(tenant);
  return tenants;
}

}  // namespace acceld::core
