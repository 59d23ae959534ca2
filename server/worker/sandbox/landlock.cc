#include "server/worker/sandbox/landlock.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "base/os/file.h"
#include "base/status_macros.h"
#include "server/protocol/scratch.h"

namespace acceld::worker {
namespace {

// The kernel's interface, which is newer than our sysroot. See landlock(7).
constexpr long kCreateRuleset = 444;
constexpr long kAddRule = 445;
constexpr long kRestrictSelf = 446;
constexpr uint32_t kAskVersion = 1;
constexpr uint32_t kPathRule = 1;

struct RulesetAttributes {
  uint64_t files = 0;
  uint64_t network = 0;
  uint64_t scopes = 0;
};
struct __attribute__((packed)) PathRule {
  uint64_t rights;
  int32_t fd;
};

constexpr uint64_t kExecute = 1 << 0;
constexpr uint64_t kWriteFile = 1 << 1;
constexpr uint64_t kReadFile = 1 << 2;
constexpr uint64_t kReadFolder = 1 << 3;
constexpr uint64_t kRemoveFolder = 1 << 4;
constexpr uint64_t kRemoveFile = 1 << 5;
constexpr uint64_t kMakeFolder = 1 << 7;
constexpr uint64_t kMakeFile = 1 << 8;
// All that version 1 has. The system call filter refuses what later ones added: truncating a file
// that is not open for writing, and TCP.
constexpr uint64_t kAllRights = (1 << 13) - 1;
// From version 2 on. Without it no file can move to another folder, which PoCL 3 to 5 need.
constexpr uint64_t kMoveFile = 1 << 13;
constexpr uint64_t kFileRights = kExecute | kWriteFile | kReadFile;
constexpr uint64_t kRead = kExecute | kReadFile | kReadFolder;
// Abstract sockets and signals.
constexpr uint64_t kAllScopes = 3;
constexpr long kScopesVersion = 6;

class Ruleset {
 public:
  explicit Ruleset(Fd fd) : fd_(std::move(fd)) {}

  // A path that has gone is no error.
  absl::Status Allow(const std::string& path, uint64_t rights) const {
    Fd file(open(path.c_str(), O_PATH | O_CLOEXEC));
    struct stat status{};
    if (!file.valid() || fstat(file.get(), &status) != 0) return absl::OkStatus();
    const PathRule rule{S_ISDIR(status.st_mode) ? rights : rights & kFileRights, file.get()};
    if (syscall(kAddRule, fd_.get(), kPathRule, &rule, 0) != 0) {
      return absl::ErrnoToStatus(errno, "Landlock cannot allow " + path);
    }
    // A rule is for an inode, and /proc makes new ones for entries that nothing holds.
    if (path.starts_with("/proc/")) file.Release();
    return absl::OkStatus();
  }

  absl::Status Enforce() const {
    if (syscall(kRestrictSelf, fd_.get(), 0) == 0) return absl::OkStatus();
    return absl::ErrnoToStatus(errno, "cannot turn Landlock on");
  }

 private:
  const Fd fd_;
};

std::vector<std::pair<std::string, uint64_t>> RightsByPath(const SandboxConfig& config) {
  constexpr uint64_t kUse = kReadFile | kReadFolder | kWriteFile;
  std::vector<std::pair<std::string, uint64_t>> rights = {
      {"/dev/null", kUse}, {"/dev/zero", kUse}, {"/proc/self", kReadFile | kReadFolder}};
  for (const std::string& path : config.readable_paths()) rights.emplace_back(path, kRead);
  for (const std::string& path : config.device_paths()) rights.emplace_back(path, kUse);
  // Drivers name their threads there.
  if (!config.device_paths().empty()) rights.emplace_back("/proc/self/task", kUse);
  for (const std::string& scratch : OwnScratchFolders()) {
    rights.emplace_back(scratch,
                        kUse | kMakeFile | kMakeFolder | kRemoveFile | kRemoveFolder | kMoveFile);
  }
  return rights;
}

}  // namespace

absl::Status RestrictFiles(const SandboxConfig& config) {
  const long version = syscall(kCreateRuleset, nullptr, 0, kAskVersion);
  if (version < 1) {
    return absl::UnimplementedError(
        "Landlock is unavailable, so kernels and compilers can read and change the daemon's "
        "files; it needs Linux 5.13 or later, with landlock in its lsm= list");
  }
  const uint64_t move = version >= 2 ? kMoveFile : 0;
  const RulesetAttributes handled{.files = kAllRights | move,
                                  .scopes = version >= kScopesVersion ? kAllScopes : 0};
  Fd fd(static_cast<int>(syscall(kCreateRuleset, &handled, sizeof(handled), 0)));
  if (!fd.valid()) return absl::ErrnoToStatus(errno, "cannot make a Landlock ruleset");
  const Ruleset rules(std::move(fd));

  for (const auto& [path, rights] : RightsByPath(config))
    RETURN_IF_ERROR(rules.Allow(path, rights & handled.files));
  return rules.Enforce();
}

bool AllowsPath(const SandboxConfig& config, const std::filesystem::path& path, bool writes) {
  return std::ranges::any_of(RightsByPath(config), [&](const auto& rule) {
    std::error_code error;
    const std::filesystem::path top = std::filesystem::canonical(rule.first, error);
    return !error && (!writes || (rule.second & kWriteFile) != 0) &&
           std::ranges::mismatch(top, path).in1 == top.end();
  });
}

}  // namespace acceld::worker
