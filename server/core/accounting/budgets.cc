#include "server/core/accounting/budgets.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <set>

#include "absl/log/log.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/os/host.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::core {
namespace {

std::string HeapName(std::string_view id) { return absl::StrCat("heap:", id); }

std::optional<uint64_t> Lower(std::optional<uint64_t> a, std::optional<uint64_t> b) {
  if (a && b) return std::min(*a, *b);
  return a ? a : b;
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

std::vector<Budgets::Entry> Budgets::EntriesFor(const Catalog& catalog) {
  std::vector<Entry> entries;
  const auto add = [&](std::string name, v1::Budget::Scope scope) -> Entry& {
    const auto known = std::ranges::find(entries, name, &Entry::name);
    return known != entries.end() ? *known : entries.emplace_back(std::move(name), scope);
  };
  const auto add_heap = [&](std::string_view id, uint64_t size) {
    Entry& heap = add(HeapName(id), v1::Budget::SCOPE_HEAP);
    heap.limits.hard = heap.size = size;
  };
  // Workers take host memory even where no device does.
  add_heap(kHostHeapId, UsableMemory());
  std::set<std::pair<v1::BackendKind, std::string>> counted;
  for (const CatalogDevice& device : catalog.devices()) {
    const v1::Device& info = device.info;
    for (const v1::Heap& heap : info.heaps()) add_heap(heap.id(), heap.size_bytes());
    add(info.name(), v1::Budget::SCOPE_DEVICE).size = info.heaps(0).size_bytes();
    if (counted.emplace(info.backend(), info.heaps(0).id()).second) {
      add(NameOf(info.backend()), v1::Budget::SCOPE_BACKEND).size += info.heaps(0).size_bytes();
    }
  }
  add("session", v1::Budget::SCOPE_SESSION);
  return entries;
}

absl::Status Budgets::ApplyRule(std::string_view rule, std::optional<uint64_t> Limits::* limit,
                                std::vector<Entry>& entries) {
  const size_t equals = rule.find('=');
  if (equals == std::string_view::npos) return InvalidArgument("write it as NAME=SIZE");
  const std::string name =
      absl::AsciiStrToLower(absl::StripAsciiWhitespace(rule.substr(0, equals)));
  ASSIGN_OR_RETURN(const Amount amount,
                   Amount::Parse(absl::StripAsciiWhitespace(rule.substr(equals + 1))));
  const auto entry = std::ranges::find(entries, name, &Entry::name);
  if (entry != entries.end()) {
    if (amount.percent && entry->size == 0)
      return InvalidArgument("this budget takes a size, not a percentage");
    const uint64_t bytes = amount.Of(entry->size);
    entry->limits.*limit =
        entry->scope == v1::Budget::SCOPE_HEAP ? std::min(bytes, entry->size) : bytes;
    return absl::OkStatus();
  }
  if (!NamesBackendOrDevice(name)) {
    const auto format = [](std::string* out, const Entry& known) { *out += known.name; };
    return InvalidArgument("there is no such budget; the budgets are ",
                           absl::StrJoin(entries, ", ", format));
  }
  LOG(WARNING) << "the budget for " << name << " has no effect while that is not available";
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Budgets::Entry>> Budgets::Plan(const Catalog& catalog,
                                                          const std::vector<Entry>& known) const {
  std::vector<Entry> entries = EntriesFor(catalog);
  for (const Entry& old : known) {
    if (const auto same = std::ranges::find(entries, old.name, &Entry::name);
        same != entries.end()) {
      same->account = old.account;
    } else {
      entries.emplace_back(old).present = false;
    }
  }
  std::ranges::stable_sort(entries, {}, &Entry::scope);
  for (const std::string& rule : rules_.hard) {
    RETURN_IF_ERROR(
        WithContext(ApplyRule(rule, &Limits::hard, entries), "budget \"" + rule + "\""));
  }
  for (const std::string& rule : rules_.soft) {
    RETURN_IF_ERROR(
        WithContext(ApplyRule(rule, &Limits::soft, entries), "soft budget \"" + rule + "\""));
  }
  for (Entry& entry : entries) {
    const auto [soft, hard] = entry.limits;
    if (soft && hard && *soft > *hard) {
      return InvalidArgument("the soft budget for ", entry.name, " (", FormatSize(*soft),
                             ") is above its hard limit (", FormatSize(*hard), ")");
    }
    if (entry.account == nullptr)
      entry.account = std::make_shared<Account>(entry.name, entry.scope, entry.limits);
  }
  return entries;
}

absl::StatusOr<Budgets> Budgets::Create(const Catalog& catalog, const BudgetRules& rules) {
  Budgets budgets(rules);
  ASSIGN_OR_RETURN(std::vector<Entry> entries, budgets.Plan(catalog, {}));
  budgets.session_limits_ = entries.back().limits;
  entries.pop_back();
  {
    const absl::MutexLock lock(*budgets.mutex_);
    budgets.entries_ = std::move(entries);
  }
  return budgets;
}

absl::Status Budgets::Update(const Catalog& catalog, Ledger& ledger) {
  const absl::MutexLock lock(*mutex_);
  ASSIGN_OR_RETURN(entries_, Plan(catalog, entries_));
  entries_.pop_back();
  for (const Entry& entry : entries_) ledger.SetLimits(*entry.account, entry.limits);
  return absl::OkStatus();
}

std::vector<Budgets::Entry> Budgets::entries() const {
  const absl::MutexLock lock(*mutex_);
  return entries_;
}

Budgets::Entry Budgets::Named(std::string_view name) const {
  const absl::MutexLock lock(*mutex_);
  return *std::ranges::find(entries_, name, &Entry::name);
}

std::vector<std::shared_ptr<Account>> Budgets::accounts() const {
  std::vector<std::shared_ptr<Account>> accounts;
  std::ranges::transform(entries(), std::back_inserter(accounts), &Entry::account);
  return accounts;
}

std::vector<v1::Budget> Budgets::List(const Ledger& ledger) const {
  std::vector<v1::Budget> listed;
  for (const Entry& entry : entries()) {
    v1::Budget budget = ledger.Describe(*entry.account);
    if (entry.present || budget.used_bytes() > 0) listed.push_back(std::move(budget));
  }
  return listed;
}

std::shared_ptr<Account> Budgets::Heap(std::string_view id) const {
  return Named(HeapName(id)).account;
}

std::vector<std::shared_ptr<Account>> Budgets::AccountsOf(const v1::Device& device,
                                                          int heap) const {
  return {Heap(device.heaps(heap).id()), Named(NameOf(device.backend())).account,
          Named(device.name()).account};
}

uint64_t Budgets::LimitOf(const v1::Device& device) const {
  uint64_t limit = UINT64_MAX;
  for (const auto& account : AccountsOf(device, 0)) {
    limit = std::min(limit, Named(account->name()).limits.hard.value_or(limit));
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
