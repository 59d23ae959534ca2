// What a driver needs of the host once its worker is in the sandbox. The system's own programs and
// libraries, and those that Enumerate has loaded, need no mention.
#pragma once

#include <cstdlib>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"

namespace acceld::backend {

// Paths are patterns for glob(3), and need not exist.
struct HostNeeds {
  std::vector<std::string> readable;
  std::vector<std::string> devices;
  // Those that it starts, by a path or by a name on PATH.
  std::vector<std::string> programs;
};

// Of a Driver that has any.
class HostUser {
 public:
  virtual ~HostUser() = default;
  virtual HostNeeds Needs() const = 0;
};

// The items of a variable such as PATH.
inline std::vector<std::string> PathsIn(const char* variable) {
  const char* list = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): nothing sets it.
  return absl::StrSplit(list != nullptr ? list : "", ':', absl::SkipEmpty());
}

}  // namespace acceld::backend
