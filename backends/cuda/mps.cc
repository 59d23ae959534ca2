#include "backends/cuda/mps.h"

#include <unistd.h>

#include <filesystem>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/os/file.h"
#include "base/text.h"

namespace acceld::backend::cuda {

std::optional<std::string> WarnOfMps() {
  std::vector<std::filesystem::path> folders;
  // Not getenv: the daemon's own value comes after kBypassMps.
  for (char* const* next = environ; *next != nullptr; ++next) {
    std::string_view variable = *next;
    if (absl::ConsumePrefix(&variable, "CUDA_MPS_PIPE_DIRECTORY=") && !variable.empty())
      folders.emplace_back(variable);
  }
  folders.emplace_back("/tmp/nvidia-mps");
  // The service has a /tmp of its own, and a container has its own list of sockets.
  const std::string sockets = ReadFile("/proc/net/unix").value_or("");
  for (const std::filesystem::path& folder : folders) {
    const std::string control = folder / "control";
    std::error_code ignored;
    if (!std::filesystem::is_socket(control, ignored) &&
        !absl::StrContains(sockets, absl::StrCat(" ", control, "\n"))) {
      continue;
    }
    return absl::StrCat(
        "MPS is running at ", PrintableLine(folder.native(), 300),
        ", but workers do not use it, since one client's fault would end the others' work. Its "
        "limits do not apply to them, and they cannot open an exclusive GPU that its server holds; "
        "stop MPS on these GPUs, or give them the default compute mode");
  }
  return std::nullopt;
}

}  // namespace acceld::backend::cuda
