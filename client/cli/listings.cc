#include "client/cli/listings.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/session.pb.h"
#include "base/api/backend_notes.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/api/overview.h"
#include "base/status_macros.h"
#include "base/table.h"
#include "base/text.h"
#include "google/protobuf/json/json.h"

namespace acceld::cli {
namespace {

std::string BackendTable(const v1::ListBackendsResponse& listing) {
  Table table = {{"BACKEND", "AVAILABLE", "DEVICES", "REASON"}};
  for (const v1::Backend& backend : listing.backends()) {
    table.push_back({NameOf(backend.kind()), backend.available() ? "yes" : "no",
                     absl::StrCat(backend.device_count()), ""});
    for (const std::string& note : NotesIn(backend.reason())) {
      if (!table.back().back().empty()) table.emplace_back(table.front().size());
      table.back().back() = note;
    }
  }
  return FormatTable(table);
}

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

absl::Status ForEachDaemon(const Client& client, std::ostream* headings,
                           absl::FunctionRef<absl::Status(const Client&)> visit) {
  ASSIGN_OR_RETURN(const std::vector<Client> daemons, client.Daemons());
  if (daemons.size() == 1) return visit(daemons[0]);
  absl::Status status;
  for (const Client& daemon : daemons) {
    if (headings != nullptr)
      *headings << (&daemon == daemons.data() ? "" : "\n") << "== " << daemon.address() << '\n';
    status.Update(WithContext(visit(daemon), daemon.address()));
  }
  return status;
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
  return BackendTable(listing);
}

absl::StatusOr<Diagnosis> Diagnose(const Client& client, bool json) {
  ASSIGN_OR_RETURN(const v1::ServerInfo server, client.GetServerInfo());
  std::string text =
      absl::StrCat("daemon: acceld ", server.version(), " (", server.commit(), ") on ",
                   server.hostname(), server.draining() ? ", draining\n" : "\n",
                   "tenant: ", server.tenant(), server.admin() ? ", an admin\n" : "\n");
  if (!server.user().empty()) absl::StrAppend(&text, "user: ", server.user(), "\n");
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
  if (!server.torch().empty()) absl::StrAppend(&text, "PyTorch: ", server.torch(), "\n");
  ASSIGN_OR_RETURN(const auto listing, client.ListBackends());
  for (const v1::Backend& backend : listing.backends()) {
    if (!backend.failed_test()) continue;
    verdict.Update(absl::FailedPreconditionError(absl::StrCat(
        NameOf(backend.kind()), ": ", absl::StrJoin(NotesIn(backend.reason()), "; "))));
  }
  if (!json) return Diagnosis{absl::StrCat(text, "\n", BackendTable(listing)), verdict};
  ASSIGN_OR_RETURN(text, ToJson(server));
  return Diagnosis{text, verdict};
}

absl::StatusOr<std::string> ListBudgets(const Client& client, bool json) {
  ASSIGN_OR_RETURN(const auto listing, client.ListBudgets());
  if (json) return ToJson(listing);
  return FormatTable(BudgetTable(listing));
}

absl::StatusOr<std::string> ListSessions(const Client& client, bool json) {
  ASSIGN_OR_RETURN(const auto listing, client.ListSessions());
  if (json) return ToJson(listing);
  return FormatTable(SessionTable(listing));
}

}  // namespace acceld::cli
