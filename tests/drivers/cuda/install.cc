// Linked into a test, this has the CUDA backend load the test double, in that process and in the
// daemons that it starts. The double poses as $ACCELD_TEST_CUDA_HOST, which host.h explains.
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "backends/host_needs.h"

namespace acceld::test {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): there is no other thread yet.
[[gnu::constructor]] void InstallCudaDouble() {
  const char* host = std::getenv("ACCELD_TEST_CUDA_HOST");
  const char* temporary = std::getenv("TEST_TMPDIR");
  if (host == nullptr || temporary == nullptr) return;
  const auto prefix = std::filesystem::path(temporary) / "cuda_double";
  const auto folder = prefix / "lib";
  std::filesystem::remove_all(prefix);
  std::filesystem::create_directories(folder);
  const auto library = std::filesystem::canonical("tests/drivers/cuda/libcuda_double.so");
  for (const char* name : {"libcuda.so.1", "libnvidia-ml.so.1", "libcublas.so.13"})
    std::filesystem::create_symlink(library, folder / name);
  std::ofstream(folder / "host") << host << " cublas=13";
  std::ofstream(folder / "futexes") << std::string(4096, '\0');
  std::vector<std::string> prefixes = backend::PathsIn(backend::kRuntimePathVariable);
  prefixes.insert(prefixes.begin(), prefix);
  setenv(backend::kRuntimePathVariable, absl::StrJoin(prefixes, ":").c_str(), 1);
  unsetenv("CUDA_VISIBLE_DEVICES");
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace
}  // namespace acceld::test
