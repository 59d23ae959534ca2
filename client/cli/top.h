// accelctl top.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "acceld/client.h"

namespace acceld::cli {

struct TopOptions {
  std::string interval = "1s";
  // 0 for one if standard output is no terminal, and otherwise until Ctrl-C.
  uint32_t frames = 0;
};

// In JSON, a frame is an object for each daemon.
absl::Status Top(const Client& client, const TopOptions& options, bool json);

}  // namespace acceld::cli
