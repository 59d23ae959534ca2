// Finds the libraries of the CUDA toolkit. Thread-safe.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/os/dynamic_library.h"

namespace acceld::backend::cuda {

// The newest lib`name` that suits a driver of CUDA `driver_major`.
inline absl::StatusOr<DynamicLibrary> OpenToolkitLibrary(std::string_view name, int driver_major) {
  constexpr int kOldestMajor = 12;
  std::vector<std::string> candidates;
  for (int major = driver_major; major >= kOldestMajor; --major) {
    candidates.push_back(absl::StrCat("lib", name, ".so.", major));
    candidates.push_back("/usr/local/cuda/lib64/" + candidates.back());
  }
  return DynamicLibrary::Open(candidates);
}

}  // namespace acceld::backend::cuda
