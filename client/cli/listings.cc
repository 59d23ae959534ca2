#include "client/cli/listings.h"

#include "base/names.h"
#include "base/status_macros.h"
#include "base/table.h"
#include "base/text.h"
#include "google/protobuf/json/json.h"

namespace acceld::cli {
namespace {

std::string SizeOrDash(bool present, uint64_t bytes) { return present ? FormatSize(bytes) : "-"; }

}  // namespace

absl::StatusOr<std::string> ToJson(const google::protobuf::Message& message) {
  google::protobuf::json::PrintOptions options;
  options.add_whitespace = true;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string text;
  RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(message, &text, options));
  return text;
}

absl::StatusOr<std::string> ListDevices(const Client& client, bool json) {
  ASSIGN_OR_RETURN(const auto listing, client.ListDevices());
  if (json) return ToJson(listing);
  Table table = {{"NAME", "TYPE", "MEMORY", "FORMATS", "UUID", "MODEL"}};
  for (const v1::Device& device : listing.devices()) {
    table.push_back({device.name(), NameOf(device.type()),
                     device.heaps().empty() ? "-" : FormatSize(device.heaps(0).size_bytes()),
                     JoinNames<v1::KernelFormat>(device.kernel_formats()), device.uuid(),
                     device.model()});
  }
  return FormatTable(table);
}

absl::StatusOr<std::string> ListBackends(const Client& client, bool json) {
  ASSIGN_OR_RETURN(const auto listing, client.ListBackends());
  if (json) return ToJson(listing);
  Table table = {{"BACKEND", "AVAILABLE", "DEVICES", "REASON"}};
  for (const v1::Backend& backend : listing.backends()) {
    table.push_back({NameOf(backend.kind()), backend.available() ? "yes" : "no",
                     absl::StrCat(backend.device_count()), backend.reason()});
  }
  return FormatTable(table);
}

absl::StatusOr<Diagnosis> Diagnose(const Client& client, bool json) {
  ASSIGN_OR_RETURN(const v1::ServerInfo server, client.GetServerInfo());
  std::string text =
      absl::StrCat("daemon: acceld ", server.version(), " on ", server.hostname(),
                   server.draining() ? ", draining\n" : "\n", "tenant: ", server.tenant(),
                   server.admin() ? ", an admin\n" : "\n");
  absl::Status verdict;
  for (const std::string& device : server.quarantined_devices()) {
    absl::StrAppend(&text, device,
                    ": quarantined, as a worker on it will not die; look in the "
                    "kernel's log, and reset the device or the host\n");
    verdict.Update(absl::FailedPreconditionError(device + " is quarantined"));
  }
  if (server.sandbox_gaps().empty()) text += "sandbox: whole\n";
  for (const std::string& gap : server.sandbox_gaps()) {
    absl::StrAppend(&text, "sandbox: ", gap, "\n");
    verdict.Update(absl::FailedPreconditionError("the sandbox is not whole"));
  }
  ASSIGN_OR_RETURN(const std::string rest, json ? ToJson(server) : ListBackends(client, false));
  return Diagnosis{json ? rest : absl::StrCat(text, "\n", rest), verdict};
}

absl::StatusOr<std::string> ListBudgets(const Client& client, bool json) {
  ASSIGN_OR_RETURN(const auto listing, client.ListBudgets());
  if (json) return ToJson(listing);
  Table table = {{"BUDGET", "SCOPE", "USED", "POOLED", "SOFT", "HARD", "AVAILABLE"}};
  for (const v1::Budget& budget : listing.budgets()) {
    table.push_back({budget.name(), NameOf(budget.scope()), FormatSize(budget.used_bytes()),
                     SizeOrDash(budget.scope() != v1::Budget::SCOPE_SESSION, budget.pooled_bytes()),
                     SizeOrDash(budget.has_soft_limit_bytes(), budget.soft_limit_bytes()),
                     SizeOrDash(budget.has_hard_limit_bytes(), budget.hard_limit_bytes()),
                     SizeOrDash(budget.has_available_bytes(), budget.available_bytes())});
  }
  return FormatTable(table);
}

absl::StatusOr<std::string> ListSessions(const Client& client, bool json) {
  ASSIGN_OR_RETURN(const auto listing, client.ListSessions());
  if (json) return ToJson(listing);
  Table table = {{"ID", "TENANT", "AGE", "BUFFERS", "BYTES", "QUEUED", "DEVICES", "NAME"}};
  const auto describe = [](std::string* out, const v1::SessionInfo::OpenDevice& device) {
    absl::StrAppend(out, device.name(), device.has_lost() ? " (lost)" : "");
  };
  for (const v1::SessionInfo& session : listing.sessions()) {
    table.push_back({absl::StrCat(session.id()), session.tenant(),
                     absl::FormatDuration(absl::Seconds(session.age().seconds())),
                     absl::StrCat(session.buffer_count()), FormatSize(session.buffer_bytes()),
                     absl::StrCat(session.queued_commands()),
                     absl::StrJoin(session.devices(), ", ", describe), session.name()});
  }
  return FormatTable(table);
}

}  // namespace acceld::cli
