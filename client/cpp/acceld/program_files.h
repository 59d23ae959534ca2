// Reads a program from a file, with the local files that it includes. Thread-safe.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"

namespace acceld {

struct ProgramFileOptions {
  // By default, the file's ending tells it.
  v1::KernelFormat format = v1::KERNEL_FORMAT_UNSPECIFIED;
  // Folders of this machine to search for includes, as a compiler's -I does.
  std::vector<std::filesystem::path> include_dirs;
  // Files that the search would not find, by the name that the source uses.
  std::map<std::string, std::filesystem::path> headers;
  std::map<std::string, std::string> defines;
};

// For Device::Load. docs/cli.md says which includes are found.
absl::StatusOr<v1::ProgramSource> ReadProgram(const std::filesystem::path& file,
                                              const ProgramFileOptions& options = {});

}  // namespace acceld
