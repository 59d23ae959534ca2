// Linked into a test, this has the Level Zero and ROCm backends load the test drivers, in that
// process and in the daemons that it starts.
#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/str_join.h"
#include "backends/host_needs.h"

namespace acceld::test {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): there is no other thread yet.
[[gnu::constructor]] void InstallTestDrivers() {
  std::error_code error;
  const auto folder = std::filesystem::canonical("tests/drivers", error);
  if (error) return;
  std::vector<std::string> prefixes = backend::PathsIn(backend::kRuntimePathVariable);
  prefixes.insert(prefixes.begin(), folder);
  setenv(backend::kRuntimePathVariable, absl::StrJoin(prefixes, ":").c_str(), 1);
  setenv("ZE_ENABLE_ALT_DRIVERS", (folder / "lib/libze_test.so").c_str(), 1);
  setenv("ZE_ENABLE_VALIDATION_LAYER", "1", 1);
  setenv("ZE_ENABLE_PARAMETER_VALIDATION", "1", 1);
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace
}  // namespace acceld::test
