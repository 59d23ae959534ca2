// accelctl's listings, each as a table or as the JSON form of the daemon's answer.
#pragma once

#include <ostream>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/client.h"

namespace acceld::cli {

absl::StatusOr<std::string> ToJson(const google::protobuf::Message& message);

// Those that answer. If there are several, each one's address goes to `headings` first, unless
// null.
absl::Status ForEachDaemon(const Client& client, std::ostream* headings,
                           absl::FunctionRef<absl::Status(const Client&)> visit);

absl::StatusOr<std::string> ListDevices(const Client& client, bool json);
absl::StatusOr<std::string> ListBackends(const Client& client, bool json);
absl::StatusOr<std::string> ListBudgets(const Client& client, bool json);
absl::StatusOr<std::string> ListSessions(const Client& client, bool json);

struct Diagnosis {
  std::string text;
  // An error if something needs an operator.
  absl::Status verdict;
};

absl::StatusOr<Diagnosis> Diagnose(const Client& client, bool json);

}  // namespace acceld::cli
