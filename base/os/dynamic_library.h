// Shared libraries that are loaded at run time, so that one binary runs on any host.
#pragma once

#include <dlfcn.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

// The name of `function` as a string, after any macro that maps it to a versioned symbol.
#define ACCELD_SYMBOL(function) #function

// For a list of functions: a member that points to each, and a statement that binds that member of
// `api` from `library` and keeps the first error in `bound`.
#define ACCELD_DECLARE(name) \
  decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
#define ACCELD_BIND(name) bound.Update(library.Bind(ACCELD_SYMBOL(name), api.name));

namespace acceld {

// Never unloaded: drivers leave threads and exit handlers behind. Thread-safe.
class DynamicLibrary {
 public:
  // The first of `candidates` that loads. The error is that of the first.
  static absl::StatusOr<DynamicLibrary> Open(const std::vector<std::string>& candidates) {
    std::string reason;
    for (const std::string& name : candidates) {
      if (void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) {
        return DynamicLibrary(name, handle);
      }
      if (reason.empty()) reason = dlerror();  // NOLINT(concurrency-mt-unsafe): glibc's is.
    }
    return absl::UnavailableError(reason);
  }

  template <typename Function>
  absl::Status Bind(const char* symbol, Function*& function) const {
    function = reinterpret_cast<Function*>(dlsym(handle_, symbol));
    if (function != nullptr) return absl::OkStatus();
    return absl::UnavailableError(absl::StrCat(name_, " is too old: it lacks ", symbol));
  }

 private:
  DynamicLibrary(std::string name, void* handle) : name_(std::move(name)), handle_(handle) {}

  std::string name_;
  void* handle_;
};

}  // namespace acceld
