#include "base/api/overview.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "acceld/v1/device.pb.h"
#include "base/api/names.h"
#include "base/text.h"

namespace acceld {
namespace {

std::string SizeOrDash(bool present, uint64_t bytes) { return present ? FormatSize(bytes) : "-"; }

std::string WholeSeconds(const google::protobuf::Duration& duration) {
  return absl::FormatDuration(absl::Seconds(duration.seconds()));
}

std::vector<std::string> RowOf(const std::string& name, const SessionTotals& totals) {
  return {name, absl::StrCat(totals.sessions), absl::StrCat(totals.buffers),
          FormatSize(totals.bytes), absl::StrCat(totals.queued)};
}

Table DeviceTable(const v1::ListDevicesResponse& devices, const v1::ListSessionsResponse& listing) {
  auto usage = TotalsByDevice(listing);
  Table table = {{"DEVICE", "SESSIONS", "BUFFERS", "BYTES", "QUEUED", "MEMORY", "MODEL"}};
  for (const v1::Device& device : devices.devices()) {
    auto& row = table.emplace_back(RowOf(device.name(), usage[device.name()]));
    row.push_back(device.heaps().empty() ? "-" : FormatSize(device.heaps(0).size_bytes()));
    row.push_back(device.model());
  }
  return table;
}

Table TenantTable(const v1::ListBudgetsResponse& budgets, const v1::ListSessionsResponse& listing) {
  std::map<std::string, SessionTotals> usage;
  for (const v1::Budget& budget : budgets.budgets()) usage.try_emplace(budget.tenant());
  usage.erase("");
  for (const v1::SessionInfo& session : listing.sessions()) {
    SessionTotals& totals = usage[session.tenant()];
    ++totals.sessions;
    totals.buffers += session.buffer_count();
    totals.bytes += session.buffer_bytes();
    totals.queued += session.queued_commands();
  }
  Table table = {{"TENANT", "SESSIONS", "BUFFERS", "BYTES", "QUEUED"}};
  for (const auto& [tenant, figures] : usage) table.push_back(RowOf(tenant, figures));
  return table;
}

}  // namespace

std::map<std::string, SessionTotals> TotalsByDevice(const v1::ListSessionsResponse& listing) {
  std::map<std::string, SessionTotals> devices;
  for (const v1::SessionInfo& session : listing.sessions()) {
    for (const v1::SessionInfo::OpenDevice& open : session.devices()) {
      if (open.has_lost()) continue;
      SessionTotals& totals = devices[open.name()];
      ++totals.sessions;
      totals.buffers += open.buffer_count();
      totals.bytes += open.buffer_bytes();
      totals.queued += open.queued_operations();
      totals.padding_bytes += open.pool().padding_bytes();
      totals.reserved_bytes += open.pool().reserved_bytes();
    }
  }
  return devices;
}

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
  Table table = {{"ID", "TENANT", "USER", "AGE", "BUFFERS", "BYTES", "QUEUED", "DEVICES", "NAME"}};
  const auto describe = [](std::string* out, const v1::SessionInfo::OpenDevice& device) {
    absl::StrAppend(out, device.name(), device.has_lost() ? " (lost)" : "");
  };
  for (const v1::SessionInfo& session : sessions.sessions()) {
    table.push_back({absl::StrCat(session.id()), session.tenant(),
                     session.user().empty() ? "-" : session.user(), WholeSeconds(session.age()),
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
