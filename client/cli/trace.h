// `accelctl trace`: a session's timeline as a file in Chrome's trace format, which Perfetto opens.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "acceld/client.h"

namespace acceld::cli {

// The flags, as they were typed.
struct TraceOptions {
  // An id or a name. Empty for the next session that opens.
  std::string session;
  std::string output = "trace.json";
  std::string duration = "inf";
};

// Returns when the session ends, the time is up, or SIGINT or SIGTERM comes.
absl::Status Trace(const Client& client, const TraceOptions& options);

}  // namespace acceld::cli
