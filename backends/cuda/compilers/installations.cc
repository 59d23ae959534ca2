#include "backends/cuda/compilers/installations.h"

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <initializer_list>
#include <string_view>
#include <system_error>

#include "absl/base/no_destructor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "backends/cuda/compilers/target.h"
#include "backends/host_needs.h"

namespace acceld::backend::cuda {
namespace {

using Path = std::filesystem::path;
using Paths = std::vector<std::string>;

// The newest toolkit whose folders are sought by name. Any is found through $PATH or $CUDA_HOME.
constexpr int kNewestNamedToolkit = 15;

#ifdef __aarch64__
constexpr std::string_view kTargetFolder = "targets/sbsa-linux";
constexpr std::string_view kDebianLibraries = "lib/aarch64-linux-gnu";
#else
constexpr std::string_view kTargetFolder = "targets/x86_64-linux";
constexpr std::string_view kDebianLibraries = "lib/x86_64-linux-gnu";
#endif

// Empty if it does not exist.
Path RealPath(const Path& path) {
  std::error_code ignored;
  return std::filesystem::canonical(path, ignored);
}

void AddIfThere(const Path& path, Paths& paths) {
  const std::string real = RealPath(path);
  if (!real.empty() && std::ranges::count(paths, real) == 0) paths.push_back(real);
}

// Before CUDA 13 each of NVIDIA's wheels has a folder of its own, and from then on they share one.
void AddWheels(const Path& prefix, Paths& roots) {
  for (int minor = 16; minor >= 8; --minor) {
    for (const char* packages : {"site-packages", "dist-packages"}) {
      const Path folder =
          RealPath(prefix / absl::StrCat("lib/python3.", minor) / packages / "nvidia");
      if (folder.empty()) continue;
      for (int major = kNewestNamedToolkit; major > kOldestToolkit; --major)
        AddIfThere(folder / absl::StrCat("cu", major), roots);
      AddIfThere(folder / "cuda_nvrtc", roots);
      AddIfThere(folder / "cuda_runtime", roots);
    }
  }
}

// The folders that may have a toolkit's bin/, lib/ or include/.
const Paths& Roots() {
  static const absl::NoDestructor<Paths> all([] {
    Paths roots;
    for (const char* variable : {kRuntimePathVariable, "CUDA_HOME", "CUDA_PATH"}) {
      for (const std::string& folder : PathsIn(variable)) AddIfThere(folder, roots);
    }
    for (const std::string& folder : PathsIn("PATH")) {
      if (folder.starts_with('/')) AddIfThere(Path(folder) / "..", roots);
    }
    AddIfThere("/usr/local/cuda", roots);
    for (int major = kNewestNamedToolkit; major >= kOldestToolkit; --major) {
      for (int minor = 9; minor >= 0; --minor)
        AddIfThere(absl::StrCat("/usr/local/cuda-", major, ".", minor), roots);
    }
    for (const char* folder : {"/opt/cuda", "/usr/local", "/usr"}) AddIfThere(folder, roots);
    for (const std::string& prefix : Paths(roots)) AddWheels(prefix, roots);
    return roots;
  }());
  return *all;
}

// 0 if the folder has no toolkit's headers.
int MajorOfHeaders(const Path& folder) {
  std::ifstream file(folder / "cuda_runtime_api.h");
  for (std::string line; std::getline(file, line);) {
    std::string_view rest = line;
    int version = 0;
    if (absl::ConsumePrefix(&rest, "#define CUDART_VERSION") && absl::SimpleAtoi(rest, &version))
      return version / 1000;
  }
  return 0;
}

Paths HeadersIn(const Path& root, int major) {
  Paths folders;
  // The first is in our own packages, which have two versions.
  for (const Path& folder : {root / absl::StrCat("include/cuda-", major),
                             root / kTargetFolder / "include", root / "include"}) {
    if (MajorOfHeaders(folder) != major) continue;
    AddIfThere(folder, folders);
    AddIfThere(folder / "cccl", folders);
    break;
  }
  if (root.parent_path().filename() == "nvidia" && root.filename().native().starts_with("cuda_") &&
      MajorOfHeaders(root / "../cuda_runtime/include") == major) {
    for (const char* wheel : {"cuda_runtime", "cuda_cccl", "cuda_nvcc", "cublas", "curand"})
      AddIfThere(root.parent_path() / wheel / "include", folders);
  }
  return folders;
}

}  // namespace

std::vector<std::string> FindNvrtcLibraries(int major) {
  Paths libraries;
  for (const Path root : Roots()) {
    for (const std::string_view folder :
         std::initializer_list<std::string_view>{"lib64", "lib", kDebianLibraries})
      AddIfThere(root / folder / absl::StrCat("libnvrtc.so.", major), libraries);
  }
  return libraries;
}

std::vector<std::string> FindNvccPrograms() {
  Paths programs;
  for (const Path root : Roots()) AddIfThere(root / "bin/nvcc", programs);
  if (const std::string on_path = FindProgram("nvcc"); !on_path.empty())
    AddIfThere(on_path, programs);
  return programs;
}

std::vector<std::string> FindIncludeFolders(const std::string& library, int major) {
  const Path own_root = RealPath(library).parent_path().parent_path();
  Paths folders = HeadersIn(own_root, major);
  // Debian keeps libraries one folder deeper.
  if (folders.empty()) folders = HeadersIn(own_root.parent_path(), major);
  const size_t own = folders.size();
  for (auto root = Roots().begin(); root != Roots().end() && folders.size() == own; ++root) {
    for (const std::string& folder : HeadersIn(*root, major)) AddIfThere(folder, folders);
  }
  return folders;
}

std::vector<std::string> ToolkitFolders() {
  Paths folders;
  for (int major = kNewestNamedToolkit; major >= kOldestToolkit; --major) {
    for (const Path library : FindNvrtcLibraries(major)) AddIfThere(library.parent_path(), folders);
    for (const std::string& root : Roots()) {
      for (const std::string& folder : HeadersIn(root, major)) AddIfThere(folder, folders);
    }
  }
  return folders;
}

std::vector<std::string> FoldersOfNvcc(const std::string& nvcc) {
  Paths folders;
  const Path root = RealPath(nvcc).parent_path().parent_path();
  for (const char* part : {"nvvm", "nvvm/bin", "targets", "include"})
    AddIfThere(root / part, folders);
  // Debian's is a link to this.
  AddIfThere("/etc/nvcc.profile", folders);
  return folders;
}

}  // namespace acceld::backend::cuda
