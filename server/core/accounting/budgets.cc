#include "server/core/accounting/budgets.h"

#include <algorithm>
#include <set>

#include "absl/log/log.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/os/host.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::core {
namespace {

struct Plan {
  std::string name;
  v1::Budget::Scope scope;
  // What 100% is.
  uint64_t size = 0;
  Limits limits;
};

std::string HeapName(std::string_view id) { return absl::StrCat("heap:", id); }

std::optional<uint64_t> Lower(std::optional<uint64_t> a, std::optional<uint64_t> b) {
  if (a && b) return std::min(*a, *b);
  return a ? a : b;
}

std::vector<Plan> PlanAccounts(const Catalog& catalog) {
  std::vector<Plan> plans;
  const auto plan = [&](std::string name, v1::Budget::Scope scope) -> Plan& {
    const auto known = std::ranges::find(plans, name, &Plan::name);
    return known != plans.end() ? *known : plans.emplace_back(std::move(name), scope);
  };
  const auto plan_heap = [&](std::string_view id, uint64_t size) {
    Plan& heap = plan(HeapName(id), v1::Budget::SCOPE_HEAP);
    heap.limits.hard = heap.size = size;
  };
  // Workers take host memory even where no device does.
  plan_heap(kHostHeapId, UsableMemory());
  std::set<std::pair<v1::BackendKind, std::string>> counted;
  for (const CatalogDevice& device : catalog.devices()) {
    const v1::Device& info = device.info;
    for (const v1::Heap& heap : info.heaps()) plan_heap(heap.id(), heap.size_bytes());
    plan(info.name(), v1::Budget::SCOPE_DEVICE).size = info.heaps(0).size_bytes();
    if (counted.emplace(info.backend(), info.heaps(0).id()).second) {
      plan(NameOf(info.backend()), v1::Budget::SCOPE_BACKEND).size += info.heaps(0).size_bytes();
    }
  }
  plan("session", v1::Budget::SCOPE_SESSION);
  std::ranges::stable_sort(plans, {}, &Plan::scope);
  return plans;
}

absl::Status ApplyRule(std::string_view rule, std::optional<uint64_t> Limits::* limit,
                       std::vector<Plan>& plans) {
  const size_t equals = rule.find('=');
  if (equals == std::string_view::npos) return InvalidArgument("write it as NAME=SIZE");
  const std::string name =
      absl::AsciiStrToLower(absl::StripAsciiWhitespace(rule.substr(0, equals)));
  ASSIGN_OR_RETURN(const Amount amount,
                   Amount::Parse(absl::StripAsciiWhitespace(rule.substr(equals + 1))));
  const auto plan = std::ranges::find(plans, name, &Plan::name);
  if (plan != plans.end()) {
    if (amount.percent && plan->size == 0)
      return InvalidArgument("this budget takes a size, not a percentage");
    const uint64_t bytes = amount.Of(plan->size);
    plan->limits.*limit =
        plan->scope == v1::Budget::SCOPE_HEAP ? std::min(bytes, plan->size) : bytes;
    return absl::OkStatus();
  }
  if (!NamesBackendOrDevice(name)) {
    const auto format = [](std::string* out, const Plan& known) { *out += known.name; };
    return InvalidArgument("there is no such budget; the budgets are ",
                           absl::StrJoin(plans, ", ", format));
  }
  LOG(WARNING) << "ignoring the budget for " << name << ", which is not available";
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Amount> Amount::Parse(std::string_view text) {
  if (!absl::ConsumeSuffix(&text, "%")) {
    ASSIGN_OR_RETURN(const uint64_t bytes, ParseSize(text));
    return Amount{.bytes = bytes};
  }
  double percent = 0;
  if (absl::SimpleAtod(text, &percent) && percent >= 0 && percent <= 100)
    return Amount{.percent = percent};
  return InvalidArgument("a percentage must be between 0% and 100%");
}

uint64_t Amount::Of(uint64_t whole) const {
  return percent ? static_cast<uint64_t>(static_cast<long double>(whole) * *percent / 100) : bytes;
}

bool NamesBackendOrDevice(std::string_view name) {
  const size_t colon = name.find(':');
  uint32_t index = 0;
  return ParseName<v1::BackendKind>(name.substr(0, colon)) &&
         (colon == std::string_view::npos || absl::SimpleAtoi(name.substr(colon + 1), &index));
}

absl::StatusOr<Budgets> Budgets::Create(const Catalog& catalog, const BudgetRules& rules) {
  std::vector<Plan> plans = PlanAccounts(catalog);
  for (const std::string& rule : rules.hard) {
    RETURN_IF_ERROR(WithContext(ApplyRule(rule, &Limits::hard, plans), "budget \"" + rule + "\""));
  }
  for (const std::string& rule : rules.soft) {
    RETURN_IF_ERROR(
        WithContext(ApplyRule(rule, &Limits::soft, plans), "soft budget \"" + rule + "\""));
  }
  Budgets budgets;
  for (const Plan& plan : plans) {
    const auto [soft, hard] = plan.limits;
    if (soft && hard && *soft > *hard) {
      return InvalidArgument("the soft budget for ", plan.name, " (", FormatSize(*soft),
                             ") is above its hard limit (", FormatSize(*hard), ")");
    }
    if (plan.scope == v1::Budget::SCOPE_SESSION) {
      budgets.session_limits_ = plan.limits;
    } else {
      budgets.sizes_[plan.name] = plan.size;
      budgets.accounts_.push_back(std::make_shared<Account>(plan.name, plan.scope, plan.limits));
    }
  }
  return budgets;
}

const std::shared_ptr<Account>& Budgets::Named(std::string_view name) const {
  return *std::ranges::find(accounts_, name, &Account::name);
}

const std::shared_ptr<Account>& Budgets::Heap(std::string_view id) const {
  return Named(HeapName(id));
}

std::vector<std::shared_ptr<Account>> Budgets::AccountsOf(const v1::Device& device,
                                                          int heap) const {
  return {Heap(device.heaps(heap).id()), Named(NameOf(device.backend())), Named(device.name())};
}

uint64_t Budgets::LimitOf(const v1::Device& device) const {
  uint64_t limit = UINT64_MAX;
  for (const auto& account : AccountsOf(device, 0)) {
    limit = std::min(limit, account->limits().hard.value_or(limit));
  }
  return limit;
}

std::shared_ptr<Account> Budgets::NewSessionAccount(uint64_t id, const std::string& tenant,
                                                    const Limits& wanted) const {
  return std::make_shared<Account>(
      absl::StrCat("session:", id), v1::Budget::SCOPE_SESSION,
      Limits{Lower(session_limits_.soft, wanted.soft), Lower(session_limits_.hard, wanted.hard)},
      tenant);
}

}  // namespace acceld::core
