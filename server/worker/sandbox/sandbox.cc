#include "server/worker/sandbox/sandbox.h"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <future>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "base/text.h"
#include "server/worker/sandbox/denials.h"
#include "server/worker/sandbox/landlock.h"
#include "server/worker/sandbox/system_calls.h"

namespace acceld::worker {
namespace {

void Lower(decltype(RLIMIT_FSIZE) resource, rlim_t most) {
  rlimit limit{};
  getrlimit(resource, &limit);
  limit.rlim_cur = limit.rlim_max = std::min(limit.rlim_cur, most);
  setrlimit(resource, &limit);
}

// With no_new_privs, not even root gets them back by starting a program.
bool DropCapabilities() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  return syscall(SYS_capset, &header, none.data()) == 0;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> EnterSandbox(const SandboxConfig& config) {
  int listener = -1;
  std::promise<int> reporter;
  if (config.reports_denials()) reporter = ReportDenials(config);
  const absl::Cleanup start_reporting = [&] { reporter.set_value(listener); };
  umask(S_IRWXG | S_IRWXO);
  // Device drivers back their buffers with files and descriptors, which the budgets bound.
  if (config.starts_programs()) {
    Lower(RLIMIT_FSIZE, kGiB);
    Lower(RLIMIT_NOFILE, 16384);
  }
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || !DropCapabilities()) {
    return absl::ErrnoToStatus(errno, "the worker cannot give up its privileges");
  }
  std::vector<std::string> gaps;
  for (const absl::Status& status :
       {RestrictFiles(config), RestrictSystemCalls(config, listener)}) {
    if (status.ok()) continue;
    if (!absl::IsUnimplemented(status)) return status;
    gaps.emplace_back(status.message());
  }
  return gaps;
}

}  // namespace acceld::worker
