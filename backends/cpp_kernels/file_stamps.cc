#include "backends/cpp_kernels/file_stamps.h"

#include <sys/stat.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "backends/backend.h"
#include "backends/cpp_kernels/typed_compile.h"

namespace acceld::backend {
namespace {

struct stat StatusOf(const std::string& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return status;
}

// No program can set this time, as one can that of the last modification.
absl::Time ChangeTime(const struct stat& status) { return absl::TimeFromTimespec(status.st_ctim); }

std::string StampOf(const struct stat& status) {
  return absl::StrCat(status.st_size, "@", absl::ToUnixNanos(ChangeTime(status)));
}

}  // namespace

std::string StampProgram(const std::string& path) {
  const struct stat status = StatusOf(path);
  return absl::StrCat(path, " ", status.st_size, "@", status.st_mtime, "\n");
}

std::string StampDependencies(std::string_view rule, std::string_view own_folder,
                              absl::Time start) {
  // A file's time is that of the kernel's last tick.
  constexpr absl::Duration kTick = absl::Milliseconds(10);
  // A name to a line, without the escapes of make.
  const std::string names = absl::StrReplaceAll(
      rule, {{"\\\n", "\n"}, {"\\ ", " "}, {"\\#", "#"}, {"$$", "$"}, {" ", "\n"}});
  std::string stamps;
  for (const std::string_view name : absl::StrSplit(names, '\n', absl::SkipEmpty())) {
    if (name.ends_with(':') || name.starts_with(own_folder)) continue;
    const struct stat status = StatusOf(std::string(name));
    absl::StrAppend(&stamps, ChangeTime(status) < start - kTick ? StampOf(status) : "changed", " ",
                    name, "\n");
  }
  return stamps;
}

bool HostFilesAreUnchanged(v1::KernelFormat format, std::string_view code) {
  if (format != v1::KERNEL_FORMAT_CUDA && format != v1::KERNEL_FORMAT_HIP) return true;
  const auto typed = TypedBinary::Unpack(Binary{.code = std::string(code)});
  if (!typed.ok()) return false;
  for (const std::string_view line : absl::StrSplit(typed->file_stamps, '\n', absl::SkipEmpty())) {
    const std::pair<std::string_view, std::string> parts =
        absl::StrSplit(line, absl::MaxSplits(' ', 1));
    if (StampOf(StatusOf(parts.second)) != parts.first) return false;
  }
  return true;
}

}  // namespace acceld::backend
