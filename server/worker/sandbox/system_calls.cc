#include "server/worker/sandbox/system_calls.h"

#include <fcntl.h>
#include <linux/kcmp.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/status_macros.h"

namespace acceld::worker {
namespace {

// These reach only the process itself, its descriptors, or paths that Landlock rules on.
constexpr std::string_view kHarmlessCalls =
    // Memory
    "brk mmap munmap mremap mprotect madvise msync mincore mlock munlock membarrier memfd_create "
    "mbind get_mempolicy set_mempolicy "
    // Descriptors
    "read readv pread64 preadv write writev pwrite64 pwritev lseek close dup dup2 dup3 pipe pipe2 "
    "ftruncate fallocate fadvise64 fsync fdatasync sendmsg recvmsg sendto recvfrom shutdown "
    "poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait "
    "eventfd eventfd2 timerfd_create timerfd_settime "
    // Paths
    "stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink "
    "readlinkat getdents getdents64 getcwd chdir rmdir unlink unlinkat rename renameat "
    // Threads, signals and time
    "futex set_robust_list set_tid_address rseq arch_prctl sched_yield sched_getaffinity "
    "sched_getparam sched_getscheduler sched_get_priority_min sched_get_priority_max getpriority "
    "getcpu exit exit_group restart_syscall rt_sigaction rt_sigprocmask rt_sigreturn "
    "rt_sigtimedwait rt_sigsuspend sigaltstack pause nanosleep clock_nanosleep clock_gettime "
    "clock_getres gettimeofday time times "
    // Facts
    "getpid getppid gettid getpgrp getuid geteuid getgid getegid getresuid getresgid getgroups "
    "capget getrlimit setrlimit getrusage sysinfo uname getrandom";

constexpr uint64_t kNamespaceFlags = CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC |
                                     CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET;

scmp_arg_cmp Is(unsigned argument, uint64_t value) { return {argument, SCMP_CMP_EQ, value, 0}; }
scmp_arg_cmp IsNot(unsigned argument, uint64_t value) { return {argument, SCMP_CMP_NE, value, 0}; }
scmp_arg_cmp Has(unsigned argument, uint64_t mask, uint64_t value) {
  return {argument, SCMP_CMP_MASKED_EQ, mask, value};
}

class Filter {
 public:
  explicit Filter(uint32_t otherwise) : context_(seccomp_init(otherwise), seccomp_release) {}

  // `calls` are separated by spaces.
  void Answer(uint32_t action, std::string_view calls,
              std::initializer_list<scmp_arg_cmp> conditions = {}) {
    for (const std::string_view name : absl::StrSplit(calls, ' ')) {
      const int number = seccomp_syscall_resolve_name(std::string(name).c_str());
      const int error = seccomp_rule_add_array(context_.get(), action, number, conditions.size(),
                                               conditions.begin());
      if (error != 0)
        status_.Update(absl::InternalError(absl::StrCat("seccomp has no rule for ", name)));
    }
  }
  void Allow(std::string_view calls, std::initializer_list<scmp_arg_cmp> conditions = {}) {
    Answer(SCMP_ACT_ALLOW, calls, conditions);
  }

  absl::Status Load() {
    // A tree, not a list; and without the flag, older kernels slow down all of the process's loads.
    seccomp_attr_set(context_.get(), SCMP_FLTATR_CTL_OPTIMIZE, 2);
    seccomp_attr_set(context_.get(), SCMP_FLTATR_CTL_SSB, 1);
    seccomp_attr_set(context_.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(ENOSYS));
    if (!status_.ok() || seccomp_load(context_.get()) == 0) return status_;
    return absl::UnimplementedError(
        "seccomp filters are unavailable, so kernels and compilers can open sockets and signal "
        "other processes; it needs a kernel with CONFIG_SECCOMP_FILTER");
  }

  int listener() const { return seccomp_notify_fd(context_.get()); }

 private:
  const std::unique_ptr<void, decltype(&seccomp_release)> context_;
  absl::Status status_;
};

void AllowOpening(Filter& filter, std::string_view call, unsigned flags) {
  // O_TRUNC empties even a file that is opened only for reading.
  filter.Allow(call, {Has(flags, O_TRUNC, 0)});
  filter.Allow(call, {Has(flags, O_ACCMODE, O_WRONLY)});
  filter.Allow(call, {Has(flags, O_ACCMODE, O_RDWR)});
}

void AllowDeviceDrivers(Filter& filter) {
  filter.Allow("ioctl bind listen getsockname getsockopt setsockopt");
  // CUDA does not start without a local socket. One of these types sends only where it is
  // connected, and it can neither connect nor accept.
  constexpr uint64_t kTypeMask = 0xf;
  for (const int type : {SOCK_STREAM, SOCK_SEQPACKET}) {
    filter.Allow("socket socketpair", {Is(0, AF_UNIX), Has(1, kTypeMask, type)});
  }
  filter.Answer(SCMP_ACT_ERRNO(ENOENT), "connect");
  // Mesa asks whether two of its own descriptors are one open file.
  filter.Allow("kcmp", {Is(0, getpid()), Is(1, getpid()), Is(2, KCMP_FILE)});
}

void AllowPaths(Filter& filter, const SandboxConfig& config) {
  AllowOpening(filter, "open", 1);
  AllowOpening(filter, "openat", 2);
  // The daemon must be able to look into a folder, and to remove it.
  filter.Allow("mkdir", {Has(1, S_IRWXU, S_IRWXU)});
  filter.Allow("mkdirat", {Has(2, S_IRWXU, S_IRWXU)});
  if (config.starts_programs()) filter.Allow("execve");
}

}  // namespace

absl::Status RestrictSystemCalls(const SandboxConfig& config, int& listener) {
  Filter filter(config.reports_denials() ? SCMP_ACT_NOTIFY : SCMP_ACT_ERRNO(ENOSYS));
  filter.Allow(kHarmlessCalls);
  if (!config.reports_denials()) AllowPaths(filter, config);
  // Not F_SETOWN, which has signals sent to another process, nor locks and leases, which block one.
  for (const int command :
       {F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_ADD_SEALS, F_GET_SEALS}) {
    filter.Allow("fcntl", {Is(1, command)});
  }
  for (const int option : {PR_SET_NAME, PR_GET_NAME, PR_GET_DUMPABLE, PR_CAPBSET_READ}) {
    filter.Allow("prctl", {Is(0, option)});
  }
  filter.Allow("kill tgkill", {Is(0, getpid())});
  filter.Allow("prlimit64 sched_setaffinity", {Is(0, 0)});
  // pthread_create passes the new thread's id, and fails if this does: AMD's runtime then has no
  // thread for its events. A filter cannot tell whose thread it is, so it succeeds with no effect.
  filter.Answer(SCMP_ACT_ERRNO(0), "sched_setaffinity", {IsNot(0, 0)});
  if (config.starts_programs()) {
    // They cannot leave the process group, by which the daemon finds and ends them.
    filter.Allow("fork vfork wait4 waitid");
    filter.Allow("clone", {Has(0, kNamespaceFlags | CLONE_PARENT, 0)});
  } else {
    filter.Allow("clone", {Has(0, kNamespaceFlags | CLONE_THREAD, CLONE_THREAD)});
  }
  if (!config.device_paths().empty()) AllowDeviceDrivers(filter);
  RETURN_IF_ERROR(filter.Load());
  if (config.reports_denials()) listener = filter.listener();
  return absl::OkStatus();
}

}  // namespace acceld::worker
