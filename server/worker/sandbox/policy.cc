#include "server/worker/sandbox/policy.h"

#include <link.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <filesystem>
#include <set>
#include <string>
#include <system_error>

#include "backends/host_needs.h"

namespace acceld::worker {
namespace {

using Path = std::filesystem::path;

// Not all of /usr/local, /etc or /proc, which have secrets and other processes' command lines.
constexpr auto kSystemPaths = std::to_array<const char*>({
    "/{,usr/,usr/local/}{bin,lib,lib32,lib64,libexec,include,share}",
    "/etc/{ld.so.cache,localtime,os-release}",
    "/proc/{cpuinfo,devices,filesystems,meminfo,modules,stat,sys,version}",
    "/sys",
    "/dev/{random,urandom}",
});

class PathSet {
 public:
  void Add(const Path& path) {
    std::error_code error;
    const Path real = std::filesystem::canonical(path, error);
    if (!error) paths_.insert(real);
  }

  void AddMatches(const std::string& pattern) {
    for (const std::string& path : backend::Glob(pattern)) Add(path);
  }

  // The folder of a program or a library, and those beside it that are parts of one installation.
  void AddInstallation(const Path& folder) {
    Add(folder);
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator(folder / "..", error)) {
      const std::string name = entry.path().filename();
      // The last is a cross-compiler's, such as x86_64-conda-linux-gnu.
      if (name == "lib" || name == "lib64" || name == "libexec" || name == "include" ||
          name == "targets" || name.ends_with("-linux-gnu")) {
        Add(entry.path());
      }
    }
  }

  void AddInstallationOf(const Path& file) {
    std::error_code error;
    const Path real = std::filesystem::canonical(file, error);
    if (!error) AddInstallation(real.parent_path());
  }

  void CopyTo(google::protobuf::RepeatedPtrField<std::string>& list) const {
    list.Assign(paths_.begin(), paths_.end());
  }

 private:
  std::set<std::string> paths_;
};

int AddLibrary(dl_phdr_info* library, size_t, void* paths) {
  if (library->dlpi_name[0] == '/')
    static_cast<PathSet*>(paths)->AddInstallationOf(library->dlpi_name);
  return 0;
}

}  // namespace

SandboxConfig MakeSandboxPolicy(const backend::HostNeeds& needs, const SandboxConfig& asked) {
  PathSet readable;
  for (const char* pattern : kSystemPaths) readable.AddMatches(pattern);
  for (const std::string& pattern : needs.readable) readable.AddMatches(pattern);
  for (const std::string& path : asked.readable_paths()) readable.Add(path);
  for (const std::string& name : needs.programs)
    readable.AddInstallationOf(backend::FindProgram(name));
  for (const Path prefix : backend::PathsIn(backend::kRuntimePathVariable)) {
    readable.AddInstallation(prefix / "bin");
    for (const char* part : {"lib", "share", "etc/OpenCL", "etc/glvnd"})
      readable.Add(prefix / part);
  }
  for (const std::string& folder : backend::PathsIn("LD_LIBRARY_PATH")) {
    if (folder.starts_with('/')) readable.AddInstallation(folder);
  }
  dl_iterate_phdr(AddLibrary, &readable);
  PathSet devices;
  for (const std::string& pattern : needs.devices) devices.AddMatches(pattern);
  PathSet for_compiler;
  for (const std::string& pattern : needs.compiler_readable) for_compiler.AddMatches(pattern);
  for (const std::string& name : needs.compiler_programs)
    for_compiler.AddInstallationOf(backend::FindProgram(name));

  SandboxConfig config;
  readable.CopyTo(*config.mutable_readable_paths());
  devices.CopyTo(*config.mutable_device_paths());
  config.set_starts_programs(!needs.programs.empty());
  for_compiler.CopyTo(*config.mutable_compiler_paths());
  config.set_compiler_starts_programs(!needs.compiler_programs.empty());
  return config;
}

}  // namespace acceld::worker
