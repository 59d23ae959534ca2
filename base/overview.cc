#include "base/overview.h"

#include <map>

#include "absl/strings/str_join.h"
#include "base/names.h"
#include "base/text.h"

namespace acceld {
namespace {

std::string SizeOrDash(bool present, uint64_t bytes) { return present ? FormatSize(bytes) : "-"; }

std::string WholeSeconds(const google::protobuf::Duration& duration) {
  return absl::FormatDuration(absl::Seconds(duration.seconds()));
}

struct Usage {
  uint64_t sessions = 0;
  uint64_t buffers = 0;
  uint64_t bytes = 0;
  uint64_t queued = 0;

  void Add(uint64_t more_buffers, uint64_t more_bytes, uint64_t more_queued) {
    ++sessions;
    buffers += more_buffers;
    bytes += more_bytes;
    queued += more_queued;
  }
  std::vector<std::string> Row(const std::string& name) const {
    return {name, absl::StrCat(sessions), absl::StrCat(buffers), FormatSize(bytes),
            absl::StrCat(queued)};
  }
};

Table DeviceTable(const v1::ListDevicesResponse& devices, const v1::ListSessionsResponse& listing) {
  std::map<std::string, Usage> usage;
  for (const v1::SessionInfo& session : listing.sessions()) {
    for (const auto& open : session.devices()) {
      if (!open.has_lost())
        usage[open.name()].Add(open.buffer_count(), open.buffer_bytes(), open.queued_operations());
    }
  }
  Table table = {{"DEVICE", "SESSIONS", "BUFFERS", "BYTES", "QUEUED", "MEMORY", "MODEL"}};
  for (const v1::Device& device : devices.devices()) {
    auto& row = table.emplace_back(usage[device.name()].Row(device.name()));
    row.push_back(device.heaps().empty() ? "-" : FormatSize(device.heaps(0).size_bytes()));
    row.push_back(device.model());
  }
  return table;
}

Table TenantTable(const v1::ListBudgetsResponse& budgets, const v1::ListSessionsResponse& listing) {
  std::map<std::string, Usage> usage;
  for (const v1::Budget& budget : budgets.budgets()) usage.try_emplace(budget.tenant());
  usage.erase("");
  for (const v1::SessionInfo& session : listing.sessions()) {
    usage[session.tenant()].Add(session.buffer_count(), session.buffer_bytes(),
                                session.queued_commands());
  }
  Table table = {{"TENANT", "SESSIONS", "BUFFERS", "BYTES", "QUEUED"}};
  for (const auto& [tenant, figures] : usage) table.push_back(figures.Row(tenant));
  return table;
}

}  // namespace

Table BudgetTable(const v1::ListBudgetsResponse& budgets) {
  Table table = {{"BUDGET", "SCOPE", "USED", "POOLED", "SOFT", "HARD", "AVAILABLE"}};
  for (const v1::Budget& budget : budgets.budgets()) {
    table.push_back({budget.name(), NameOf(budget.scope()), FormatSize(budget.used_bytes()),
                     SizeOrDash(budget.scope() != v1::Budget::SCOPE_SESSION, budget.pooled_bytes()),
                     SizeOrDash(budget.has_soft_limit_bytes(), budget.soft_limit_bytes()),
                     SizeOrDash(budget.has_hard_limit_bytes(), budget.hard_limit_bytes()),
                     SizeOrDash(budget.has_available_bytes(), budget.available_bytes())});
  }
  return table;
}

Table SessionTable(const v1::ListSessionsResponse& sessions) {
  Table table = {{"ID", "TENANT", "AGE", "BUFFERS", "BYTES", "QUEUED", "DEVICES", "NAME"}};
  const auto describe = [](std::string* out, const v1::SessionInfo::OpenDevice& device) {
    absl::StrAppend(out, device.name(), device.has_lost() ? " (lost)" : "");
  };
  for (const v1::SessionInfo& session : sessions.sessions()) {
    table.push_back({absl::StrCat(session.id()), session.tenant(), WholeSeconds(session.age()),
                     absl::StrCat(session.buffer_count()), FormatSize(session.buffer_bytes()),
                     absl::StrCat(session.queued_commands()),
                     absl::StrJoin(session.devices(), ", ", describe), session.name()});
  }
  return table;
}

Overview Overview::Of(const v1::ServerInfo& server, const v1::ListDevicesResponse& devices,
                      const v1::ListBudgetsResponse& budgets,
                      const v1::ListSessionsResponse& sessions) {
  Overview overview{.headline = absl::StrCat("acceld ", server.version(), " on ", server.hostname(),
                                             ", up ", WholeSeconds(server.uptime()))};
  if (server.draining()) overview.warnings.emplace_back("draining");
  for (const std::string& device : server.quarantined_devices())
    overview.warnings.push_back(device + " is quarantined");
  for (const std::string& gap : server.sandbox_gaps())
    overview.warnings.push_back("sandbox: " + gap);
  // The other tables tell all that there is to say of the rest.
  v1::ListBudgetsResponse limited;
  for (const v1::Budget& budget : budgets.budgets()) {
    if (budget.scope() != v1::Budget::SCOPE_SESSION && budget.has_soft_limit_bytes())
      *limited.add_budgets() = budget;
  }
  overview.sections = {{"Devices", DeviceTable(devices, sessions)},
                       {"Budgets", BudgetTable(limited)},
                       {"Tenants", TenantTable(budgets, sessions)},
                       {"Sessions", SessionTable(sessions)}};
  return overview;
}

}  // namespace acceld
