#include "server/config/tenant_config.h"

#include <pwd.h>
#include <sys/types.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "acceld/v1/session.pb.h"
#include "base/api/names.h"
#include "base/crypto.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/core/accounting/budgets.h"

namespace acceld::config {
namespace {

using core::Policy;

constexpr size_t kMaxTenantNameBytes = 63;

bool IsUuid(std::string_view text) {
  text = absl::StripPrefix(text, "gpu-");
  return text.size() == 36 && text.find_first_not_of("0123456789abcdef-") == std::string_view::npos;
}

absl::StatusOr<std::string> ReadToken(const YamlValue& value) {
  ASSIGN_OR_RETURN(const std::string text, value.Text());
  std::string_view hex = text;
  std::string sha256;
  if (absl::ConsumePrefix(&hex, "sha256:") && absl::HexStringToBytes(hex, &sha256) &&
      sha256.size() == kSha256Bytes && sha256 != Sha256("")) {
    return sha256;
  }
  // Without the text, which may be the secret itself.
  return value.Error("it takes a token's hash, sha256:HEX, as `accelctl token` prints it");
}

absl::StatusOr<uid_t> ReadUser(const YamlValue& value) {
  ASSIGN_OR_RETURN(const std::string text, value.Text());
  if (uid_t number = 0; absl::SimpleAtoi(text, &number)) return number;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> space;
  getpwnam_r(text.c_str(), &entry, space.data(), space.size(), &found);
  if (found == nullptr)
    return value.Error("this host has no user \"", PrintableLine(text, 64), "\"");
  return entry.pw_uid;
}

absl::StatusOr<std::string> ReadDevice(const YamlValue& value) {
  ASSIGN_OR_RETURN(std::string name, value.Text());
  absl::AsciiStrToLower(&name);
  if (core::NamesBackendOrDevice(name) || IsUuid(name)) return name;
  return value.Error("\"", PrintableLine(name, 64),
                     "\" is not a backend, a device such as cuda:0, or a UUID");
}

absl::Status ReadAllowances(const YamlValue& value, core::Allowances& allowances) {
  if (!value.IsMap()) {
    ASSIGN_OR_RETURN(const core::Amount amount, value.Amount());
    allowances.emplace(amount.percent ? core::kEachHeap : core::kAllMemory, amount);
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const auto entries, value.Entries());
  for (const YamlValue& entry : entries) {
    const std::string name = absl::AsciiStrToLower(entry.key());
    const bool heap = name == "heap:host" ||
                      (name.starts_with("heap:") && IsUuid(name.substr(5)) && name[5] != 'g');
    if (name == core::kAllMemory) {
      RETURN_IF_ERROR(entry.Size().status());
    } else if (!heap && name != core::kEachHeap && !core::NamesBackendOrDevice(name)) {
      return entry.Error("a budget is total, heaps, heap:host, heap:UUID, a backend or a device");
    }
    ASSIGN_OR_RETURN(allowances[name], entry.Amount());
  }
  return absl::OkStatus();
}

absl::StatusOr<absl::Duration> ReadTimeLimit(const YamlValue& value) {
  ASSIGN_OR_RETURN(const absl::Duration limit, value.Duration());
  if (limit == absl::ZeroDuration()) return value.Error("nothing can meet a limit of 0");
  return limit;
}

absl::StatusOr<uint64_t> ReadPositiveSize(const YamlValue& value) {
  ASSIGN_OR_RETURN(const uint64_t size, value.Size());
  if (size == 0) return value.Error("it must be positive");
  return size;
}

absl::StatusOr<double> ReadWeight(const YamlValue& value) {
  constexpr double kLeast = 0.001;
  constexpr double kMost = 10'000;
  ASSIGN_OR_RETURN(const std::string text, value.Text());
  if (double weight = 0; absl::SimpleAtod(text, &weight) && weight >= kLeast && weight <= kMost)
    return weight;
  return value.Error("it takes a number from ", kLeast, " to ", kMost, ", such as 3 or 0.5");
}

absl::StatusOr<double> ReadMaxCompute(const YamlValue& value) {
  ASSIGN_OR_RETURN(const std::string text, value.Text());
  const auto amount = core::Amount::Parse(text);
  const double percent = amount.ok() ? amount->percent.value_or(0) : 0;
  if (percent >= 0.1) return percent / 100;
  return value.Error("it takes a percentage from 0.1% to 100%, such as 25%");
}

absl::StatusOr<v1::Priority> ReadPriority(const YamlValue& value) {
  ASSIGN_OR_RETURN(const std::string text, value.Text());
  if (const auto priority = ParseName<v1::Priority>(text)) return *priority;
  return value.Error("it takes high, normal or low");
}

class TenantReader {
 public:
  absl::StatusOr<Policy> Read(const YamlValue& tenant) {
    Policy policy{.name = tenant.key()};
    // It names a folder of the cache.
    const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_'; };
    if (policy.name.empty() || policy.name.size() > kMaxTenantNameBytes ||
        !std::ranges::all_of(policy.name, is_plain)) {
      return tenant.Error("a tenant's name has up to ", kMaxTenantNameBytes,
                          " letters, digits, - and _");
    }
    const Keys keys = {
        {"admin", Into(policy.admin, &YamlValue::Boolean)},
        {"export_memory", Into(policy.export_memory, &YamlValue::Boolean)},
        {"tokens", Claims(policy.token_sha256s, ReadToken, policy.name)},
        {"users", Claims(policy.users, ReadUser, policy.name)},
        {"per_user", Into(policy.per_user, &YamlValue::Boolean)},
        {"certificates", Claims(policy.certificate_names, &YamlValue::Text, policy.name)},
        {"devices",
         [&](const YamlValue& value) { return ReadDevices(value, policy.devices.emplace()); }},
        {"budget",
         [&](const YamlValue& value) { return ReadAllowances(value, policy.hard_budgets); }},
        {"soft_budget",
         [&](const YamlValue& value) { return ReadAllowances(value, policy.soft_budgets); }},
        {"max_pinned_memory",
         [&](const YamlValue& value) {
           return Into(policy.hard_budgets[std::string(core::kPinnedMemory)],
                       &YamlValue::Amount)(value);
         }},
        {"weight", Into(policy.weight, ReadWeight)},
        {"max_compute", Into(policy.max_compute, ReadMaxCompute)},
        {"priority", Into(policy.priority, ReadPriority)},
        {"max_sessions", Into(policy.max_sessions, &YamlValue::Count)},
        {"max_workers", Into(policy.max_workers, &YamlValue::Count)},
        {"max_calls", Into(policy.max_calls, &YamlValue::Count)},
        {"max_objects", Into(policy.max_objects, &YamlValue::Count)},
        {"max_queued_bytes", Into(policy.max_queued_bytes, ReadPositiveSize)},
        {"max_kernel_time", Into(policy.max_kernel_time, ReadTimeLimit)},
        {"max_compile_time", Into(policy.max_compile_time, ReadTimeLimit)},
    };
    ASSIGN_OR_RETURN(const auto entries, tenant.Entries());
    for (const YamlValue& entry : entries) {
      const auto key = keys.find(entry.key());
      if (key == keys.end()) {
        const auto name = [](std::string* out, const auto& known) { out->append(known.first); };
        return entry.Error("there is no such key; there are ", absl::StrJoin(keys, ", ", name));
      }
      RETURN_IF_ERROR(key->second(entry));
    }
    if (policy.per_user) RETURN_IF_ERROR(CheckPerUser(tenant, policy));
    return policy;
  }

 private:
  using KeyReader = std::function<absl::Status(const YamlValue&)>;
  using Keys = std::map<std::string_view, KeyReader>;

  template <typename Field, typename Reader>
  static KeyReader Into(Field& field, Reader read) {
    return [&field, read](const YamlValue& value) -> absl::Status {
      ASSIGN_OR_RETURN(field, std::invoke(read, value));
      return absl::OkStatus();
    };
  }

  // A list of credentials, each of which may stand only once in the file.
  template <typename T, typename Reader>
  KeyReader Claims(std::vector<T>& list, Reader read, const std::string& tenant) {
    return [this, &list, read, &tenant](const YamlValue& value) -> absl::Status {
      ASSIGN_OR_RETURN(const auto items, value.Items());
      for (const YamlValue& item : items) {
        ASSIGN_OR_RETURN(list.emplace_back(), std::invoke(read, item));
        const auto [owner, is_new] =
            owners_.try_emplace(absl::StrCat(value.key(), " ", list.back()), tenant);
        if (!is_new) return item.Error("tenant \"", owner->second, "\" has it already");
      }
      return absl::OkStatus();
    };
  }

  absl::Status CheckPerUser(const YamlValue& tenant, const Policy& policy) {
    if (!policy.token_sha256s.empty() || !policy.users.empty() ||
        !policy.certificate_names.empty()) {
      return tenant.Error(
          "per_user stands for every other local user, so it takes no tokens, "
          "users or certificates");
    }
    const auto [owner, is_new] = owners_.try_emplace("per_user", policy.name);
    if (!is_new) return tenant.Error("tenant \"", owner->second, "\" has per_user already");
    return absl::OkStatus();
  }

  static absl::Status ReadDevices(const YamlValue& value, std::vector<std::string>& devices) {
    ASSIGN_OR_RETURN(const auto items, value.Items());
    for (const YamlValue& item : items) {
      ASSIGN_OR_RETURN(devices.emplace_back(), ReadDevice(item));
    }
    return absl::OkStatus();
  }

  std::map<std::string, std::string> owners_;
};

}  // namespace

absl::StatusOr<std::vector<Policy>> ReadTenants(const YamlValue& section) {
  ASSIGN_OR_RETURN(const auto entries, section.Entries());
  // Otherwise a slip of indentation would open the daemon to all.
  if (entries.empty()) return section.Error("it lists no tenant");
  TenantReader reader;
  std::vector<Policy> tenants;
  for (const YamlValue& entry : entries) {
    ASSIGN_OR_RETURN(tenants.emplace_back(), reader.Read(entry));
  }
  return tenants;
}

}  // namespace acceld::config
