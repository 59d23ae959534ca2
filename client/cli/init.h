// `accelctl init` and `accelctl token`: what a daemon needs to serve other machines.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace acceld::cli {

// The flags, as they were typed.
struct InitOptions {
  std::string folder;
  // Empty for this machine's name.
  std::vector<std::string> hosts;
  uint16_t port = 7420;
};

// Writes all of its files or none, and never over an existing one.
absl::Status Init(const InitOptions& options);

// Only the token goes to standard output. If that is a file, it is made private first.
absl::Status PrintToken();

}  // namespace acceld::cli
