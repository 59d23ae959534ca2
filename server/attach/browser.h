// The daemon's own headless Chromium, with Chromium's sandbox on. Belongs to one thread.
#pragma once

#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/os/file.h"
#include "base/os/process.h"

namespace acceld::attach {

// Destruction kills it, and removes its profile.
class Browser {
 public:
  // `program` is empty for the first that is on PATH. No other user can learn `url`.
  // Unless `is_watched`, what it prints is discarded, and RunFor must not be called.
  static absl::StatusOr<Browser> Start(const std::string& program, const std::string& url,
                                       bool is_watched);

  // Reads what it prints for that long. Returns whether it still runs.
  bool RunFor(absl::Duration time);
  // The last that it has printed of an error.
  const std::string& last_error() const { return last_error_; }

 private:
  Browser(TempDir folder, Fd output, Process process)
      : folder_(std::move(folder)), output_(std::move(output)), process_(std::move(process)) {}

  TempDir folder_;
  Fd output_;
  Process process_;
  std::string last_error_;
};

}  // namespace acceld::attach
