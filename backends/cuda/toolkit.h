// Finds the libraries of the CUDA toolkit. Thread-safe.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "backends/host_needs.h"
#include "base/os/dynamic_library.h"

namespace acceld::backend::cuda {

// The newest lib`name` that suits a driver of CUDA `driver_major`.
inline absl::StatusOr<DynamicLibrary> OpenToolkitLibrary(std::string_view name, int driver_major) {
  constexpr int kOldestMajor = 12;
  std::vector<std::string> candidates;
  for (int major = driver_major; major >= kOldestMajor; --major) {
    const std::string file = absl::StrCat("lib", name, ".so.", major);
    for (const std::string& prefix : PathsIn(kRuntimePathVariable))
      candidates.push_back(absl::StrCat(prefix, "/lib/", file));
    candidates.push_back(file);
    // /usr/local/cuda is only one of the toolkits that are installed side by side.
    for (std::string& path : Glob("/usr/local/cuda{,-*}/lib64/" + file))
      candidates.push_back(std::move(path));
  }
  return DynamicLibrary::Open(candidates);
}

}  // namespace acceld::backend::cuda
