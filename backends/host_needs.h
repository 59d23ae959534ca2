// What a driver needs of the host once its worker is in the sandbox. The system's own programs and
// libraries, and those that Enumerate has loaded, need no mention.
#pragma once

#include <glob.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "backends/backend.h"
#include "backends/variables.h"

namespace acceld::backend {

// Paths are patterns for glob(3), and need not exist.
struct HostNeeds {
  std::vector<std::string> readable;
  std::vector<std::string> devices;
  // Those that it starts, by a path or by a name on PATH.
  std::vector<std::string> programs;
  // Like `readable` and `programs`, but only for the compiler process.
  std::vector<std::string> compiler_readable;
  std::vector<std::string> compiler_programs;
};

// Of a Driver that has any.
class HostUser {
 public:
  virtual ~HostUser() = default;
  virtual HostNeeds Needs() const = 0;
  // It is called before the environment is set up, and so must load no driver.
  virtual Variables DeclareVariables() const { return {}; }
};

inline HostNeeds NeedsOf(const Driver& driver) {
  const auto* user = dynamic_cast<const HostUser*>(&driver);
  return user != nullptr ? user->Needs() : HostNeeds();
}

// The paths that match. The pattern may have braces.
inline std::vector<std::string> Glob(const std::string& pattern) {
  glob_t matches{};
  // NOLINTNEXTLINE(concurrency-mt-unsafe): only with GLOB_TILDE.
  glob(pattern.c_str(), GLOB_BRACE, nullptr, &matches);
  std::vector<std::string> paths(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  globfree(&matches);
  return paths;
}

// The items of a variable such as PATH.
inline std::vector<std::string> PathsIn(const char* variable) {
  const char* list = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): nothing sets it.
  return absl::StrSplit(list != nullptr ? list : "", ':', absl::SkipEmpty());
}

// Installations, each with lib/ and perhaps bin/, whose runtimes come before the system's.
inline constexpr const char* kRuntimePathVariable = "ACCELD_RUNTIME_PATH";

// On PATH, or else in those installations. Empty if there is none.
inline std::string FindProgram(const std::string& name) {
  if (name.find('/') != std::string::npos) return name;
  std::vector<std::string> folders = PathsIn("PATH");
  for (const std::string& prefix : PathsIn(kRuntimePathVariable))
    folders.push_back(prefix + "/bin");
  for (std::string& path : folders) {
    if (access(path.append("/").append(name).c_str(), X_OK) == 0) return path;
  }
  return "";
}

// For an API that every vendor's GPU driver may serve. `variables` name more of its manifests.
inline HostNeeds GpuNeeds(std::vector<const char*> variables) {
  HostNeeds needs{.readable = {"/etc/vulkan", "/etc/glvnd", "/etc/drirc", "/etc/nvidia",
                               "/proc/driver/nvidia", "/usr/local/nvidia"},
                  .devices = {"/dev/dri", "/dev/nvidia*", "/dev/dxg"}};
  variables.insert(
      variables.end(),
      {"VK_DRIVER_FILES", "VK_ADD_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_LAYER_PATH",
       "VK_ADD_LAYER_PATH", "__EGL_VENDOR_LIBRARY_FILENAMES", "__EGL_VENDOR_LIBRARY_DIRS"});
  for (const char* variable : variables)
    std::ranges::copy(PathsIn(variable), std::back_inserter(needs.readable));
  for (const std::string& folder : PathsIn("XDG_DATA_DIRS"))
    needs.readable.push_back(folder + "/vulkan");
  return needs;
}

}  // namespace acceld::backend
