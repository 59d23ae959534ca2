#include "server/protocol/scratch.h"

#include <fcntl.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "server/protocol/control.pb.h"

namespace acceld::worker {
namespace {

// It has a line for each folder.
constexpr const char* kScratchVariable = "ACCELD_SCRATCH";

std::vector<std::filesystem::path> TemporaryPlaces() {
  std::vector<std::filesystem::path> places = {TempDir::UsualParent()};
  for (const char* other : {"/var/tmp", "/dev/shm"}) {
    if (places.front() != other) places.emplace_back(other);
  }
  return places;
}

bool AllowsPrograms(const std::filesystem::path& folder) {
  struct statvfs system{};
  return statvfs(folder.c_str(), &system) == 0 && (system.f_flag & ST_NOEXEC) == 0;
}

}  // namespace

Scratch::Scratch() {
  for (const std::filesystem::path& place : TemporaryPlaces()) {
    if (auto folder = TempDir::CreateIn(place); folder.ok()) folders_.push_back(*std::move(folder));
  }
}

std::vector<std::filesystem::path> Scratch::paths() const {
  std::vector<std::filesystem::path> paths;
  paths.reserve(folders_.size());
  for (const TempDir& folder : folders_) paths.push_back(folder.path());
  return paths;
}

std::vector<std::string> Scratch::Variables(const DriverConfig& driver) const {
  const std::vector<std::filesystem::path> all = paths();
  if (all.empty()) return {};
  const std::vector<std::string> names(all.begin(), all.end());
  std::vector<std::string> variables = {
      "TMPDIR=" + names.front(), absl::StrCat(kScratchVariable, "=", absl::StrJoin(names, "\n"))};
  if (!driver.has_sandbox()) return variables;
  // A driver keeps to the folder that it starts with, and may load libraries from it. So it gets
  // one outside $TMPDIR, which is the place that is cleaned soonest.
  const auto lasting = std::find_if(names.begin() + 1, names.end(), AllowsPrograms);
  for (const std::string& name : driver.variables().scratch_folders())
    variables.push_back(name + "=" + (lasting != names.end() ? *lasting : names.front()));
  variables.insert(variables.end(), {"HOME=" + names.front(), "XDG_RUNTIME_DIR=" + names.front()});
  return variables;
}

void RemoveAbandonedScratch() {
  for (const std::filesystem::path& place : TemporaryPlaces()) TempDir::RemoveAbandoned(place);
}

// NOLINTBEGIN(concurrency-mt-unsafe): $TMPDIR is set already, so setenv only swaps one pointer, and
// glibc keeps the old text.
std::vector<std::string> OwnScratchFolders() {
  const char* lines = std::getenv(kScratchVariable);
  return absl::StrSplit(lines != nullptr ? lines : "", '\n', absl::SkipEmpty());
}

void ChooseScratchFolder() {
  for (const std::string& folder : OwnScratchFolders()) {
    // Landlock refuses this for another folder that has taken the name.
    if (!Fd(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)).valid())
      continue;
    setenv("TMPDIR", folder.c_str(), /*replace=*/1);
    return;
  }
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace acceld::worker
