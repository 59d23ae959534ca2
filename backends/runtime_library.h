// Finds a vendor's runtime. Thread-safe.
#pragma once

#include <unistd.h>

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "backends/host_needs.h"
#include "base/os/dynamic_library.h"

namespace acceld::backend {

// Looks for each of `names` in turn: in the installations of $ACCELD_RUNTIME_PATH, and then where
// the system keeps libraries. The error ends with `advice`.
inline absl::StatusOr<DynamicLibrary> OpenRuntime(std::initializer_list<const char*> names,
                                                  std::string_view advice) {
  std::vector<std::string> candidates;
  for (const std::string& folder : PathsIn(kRuntimePathVariable)) {
    for (const char* name : names) {
      std::string path = absl::StrCat(folder, "/lib/", name);
      if (access(path.c_str(), F_OK) == 0) candidates.push_back(std::move(path));
    }
  }
  candidates.insert(candidates.end(), names.begin(), names.end());
  auto library = DynamicLibrary::Open(candidates);
  if (library.ok()) return library;
  return absl::UnavailableError(absl::StrCat(library.status().message(), "; ", advice));
}

}  // namespace acceld::backend
