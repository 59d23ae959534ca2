// `accelctl run`: one kernel, from files to files.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "acceld/client.h"
#include "acceld/operations.h"
#include "client/cli/source.h"

namespace acceld::cli {

// The flags, as they were typed.
struct RunOptions : SourceOptions {
  std::string grid;
  std::string block;
  std::string cluster;
  bool cooperative = false;
  std::vector<uint32_t> global_offset;
  std::string shared = "0";
  std::string timeout = "60s";
  std::string priority;
  bool time = false;
  BenchmarkOptions benchmark;
  std::vector<std::string> arguments;
};

// Writes its outputs only if the kernel succeeded, and before it is run again to be timed.
absl::Status Run(const Client& client, const RunOptions& options, bool json);

}  // namespace acceld::cli
