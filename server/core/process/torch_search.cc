#include "server/core/process/torch_search.h"

#include <cstdlib>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_split.h"
#include "base/api/errors.h"
#include "base/os/file.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "google/protobuf/json/json.h"

namespace acceld::worker {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDescriptionName = "worker.json";

std::string Shown(const fs::path& path) { return PrintableLine(path.string(), 300); }

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

std::string_view VariableOrEmpty(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets it.
  return value != nullptr ? value : "";
}

std::vector<fs::path> UsualPlaces() {
  std::vector<fs::path> places;
  if (const auto built = VariableOrEmpty("ACCELD_TORCH_BUILD_DIR"); !built.empty())
    places.emplace_back(built);
  for (const std::string_view folder : absl::StrSplit(VariableOrEmpty("PATH"), ':')) {
    if (folder.starts_with('/')) places.push_back((fs::path(folder) / "..").lexically_normal());
  }
  return places;
}

// Those of the Python environment at `prefix`.
std::vector<fs::path> PackageFolders(const fs::path& prefix) {
  std::vector<fs::path> folders;
  std::error_code error;
  for (fs::directory_iterator entry(prefix / "lib", error), end; !error && entry != end;
       entry.increment(error)) {
    if (!entry->path().filename().string().starts_with("python3")) continue;
    for (const char* name : {"site-packages", "dist-packages"})
      folders.push_back(entry->path() / name);
  }
  return folders;
}

absl::StatusOr<TorchInstallation> ReadInstallation(const fs::path& folder) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(folder / kDescriptionName));
  TorchInstallation torch;
  const absl::Status parsed =
      google::protobuf::json::JsonStringToMessage(text, &torch, {.ignore_unknown_fields = true});
  std::error_code error;
  const fs::path library = fs::canonical(folder / torch.library(), error);
  if (!parsed.ok() || error || fs::file_size(torch.libtorch(), error) != torch.libtorch_bytes()) {
    return Unavailable("what acceld_torch built in ", Shown(folder), " does not match the PyTorch ",
                       "that is there now; run `python -m acceld_torch --build`");
  }
  torch.set_library(library);
  torch.add_readable_paths(library);
  return torch;
}

// NOT_FOUND if there is no trace of PyTorch.
absl::StatusOr<TorchInstallation> LookIn(const fs::path& place) {
  if (Exists(place / kDescriptionName)) return ReadInstallation(place);
  for (const fs::path& packages : PackageFolders(place)) {
    const fs::path built = packages / "acceld_torch" / "_built";
    if (Exists(built / kDescriptionName)) return ReadInstallation(built);
    if (Exists(built.parent_path())) {
      return Unavailable("acceld_torch in ", Shown(packages),
                         " has not been built; run `python -m acceld_torch --build`");
    }
    if (Exists(packages / "torch")) {
      return Unavailable("PyTorch is in ", Shown(packages),
                         "; install the package acceld-torch beside it");
    }
  }
  return absl::NotFoundError("");
}

}  // namespace

absl::StatusOr<TorchInstallation> FindTorch(const std::string& place) {
  if (place == "off") return Unavailable("it is off; remove --torch=off");
  absl::Status nearest;
  for (const fs::path& each : place == "auto" ? UsualPlaces() : std::vector<fs::path>{place}) {
    auto torch = LookIn(each);
    if (torch.ok()) return torch;
    if (!absl::IsNotFound(torch.status())) nearest.Update(torch.status());
  }
  RETURN_IF_ERROR(nearest);
  return Unavailable("none was found ", place == "auto" ? "on PATH" : "in " + Shown(place),
                     "; install the packages torch and acceld-torch in a Python environment, and ",
                     "name its folder with --torch");
}

}  // namespace acceld::worker
