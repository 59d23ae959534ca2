#include "server/worker/sandbox/denials.h"

#include <fcntl.h>
#include <seccomp.h>
#include <sys/types.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/os/file.h"
#include "base/text.h"
#include "server/protocol/denials.h"
#include "server/worker/sandbox/landlock.h"

namespace acceld::worker {
namespace {

// SECCOMP_USER_NOTIF_FLAG_CONTINUE, which is newer than our sysroot.
constexpr uint32_t kLetCallRun = 1;

// A call that names a path, on which Landlock rules.
struct PathUse {
  uint64_t address = 0;
  uint64_t open_flags = O_RDONLY;
};

std::optional<PathUse> PathUseOf(const std::string& name, const seccomp_data& call,
                                 const SandboxConfig& config) {
  constexpr uint64_t kMakes = O_WRONLY | O_CREAT | O_EXCL;
  if (name == "open") return PathUse{call.args[0], call.args[1]};
  if (name == "openat") return PathUse{call.args[1], call.args[2]};
  if (name == "mkdir") return PathUse{call.args[0], kMakes};
  if (name == "mkdirat") return PathUse{call.args[1], kMakes};
  if (name == "execve" && config.starts_programs()) return PathUse{call.args[0]};
  return std::nullopt;
}

// Empty unless the sandbox is what makes the call fail.
std::string DeniedPath(const SandboxConfig& config, uint32_t thread, const PathUse& use) {
  std::array<char, PATH_MAX + 1> text{};
  const Fd memory(open(absl::StrCat("/proc/", thread, "/mem").c_str(), O_RDONLY | O_CLOEXEC));
  if (pread(memory.get(), text.data(), PATH_MAX, static_cast<off_t>(use.address)) <= 0) return "";
  const std::filesystem::path named = text.data();
  if (!named.is_absolute() || (use.open_flags & O_PATH) != 0) return "";
  std::error_code error;
  std::filesystem::path real = std::filesystem::canonical(named, error);
  const bool makes = error && (use.open_flags & O_CREAT) != 0;
  if (makes) real = std::filesystem::canonical(named.parent_path(), error) / named.filename();
  const bool writes = makes || (use.open_flags & O_ACCMODE) != O_RDONLY;
  if (error || (!makes && (use.open_flags & O_EXCL) != 0) || AllowsPath(config, real, writes))
    return "";
  return absl::StrCat(writes ? "writing " : "reading ", real.string());
}

void AnswerCalls(const SandboxConfig& config, int listener) {
  seccomp_notif* call = nullptr;
  seccomp_notif_resp* answer = nullptr;
  if (seccomp_notify_alloc(&call, &answer) != 0) return;
  // The C library, and our own way of running a program, try these and do without them.
  std::set<std::string> told = {"", "the system call clone3", "the system call pidfd_open",
                                "the system call kill"};
  while (true) {
    *call = {};
    if (seccomp_notify_receive(listener, call) != 0) continue;
    const std::unique_ptr<char, decltype(&std::free)> known(
        seccomp_syscall_resolve_num_arch(call->data.arch, call->data.nr), std::free);
    const std::string name = known != nullptr ? known.get() : absl::StrCat(call->data.nr);
    const std::optional<PathUse> use = PathUseOf(name, call->data, config);
    const std::string denied =
        use ? DeniedPath(config, call->pid, *use) : "the system call " + name;
    if (told.insert(denied).second) {
      WriteAll(STDERR_FILENO, absl::StrCat("\n", kDenialPrefix, PrintableLine(denied, 200), "\n"))
          .IgnoreError();
    }
    *answer = {.id = call->id, .error = use ? 0 : -ENOSYS, .flags = use ? kLetCallRun : 0};
    seccomp_notify_respond(listener, answer);
  }
}

}  // namespace

std::promise<int> ReportDenials(const SandboxConfig& config) {
  std::promise<int> promise;
  std::thread([config, listener = promise.get_future()]() mutable {
    if (const int fd = listener.get(); fd >= 0) AnswerCalls(config, fd);
  }).detach();
  return promise;
}

}  // namespace acceld::worker
