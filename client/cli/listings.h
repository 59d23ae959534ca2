// accelctl's listings, each as a table or as the JSON form of the daemon's answer.
#pragma once

#include <string>

#include "acceld/client.h"

namespace acceld::cli {

absl::StatusOr<std::string> ToJson(const google::protobuf::Message& message);

absl::StatusOr<std::string> ListDevices(const Client& client, bool json);
absl::StatusOr<std::string> ListBackends(const Client& client, bool json);
absl::StatusOr<std::string> ListBudgets(const Client& client, bool json);
absl::StatusOr<std::string> ListSessions(const Client& client, bool json);

// Prints how the daemon is, and fails if something needs an operator.
absl::Status Diagnose(const Client& client, bool json);

}  // namespace acceld::cli
