#include "base/os/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/status_macros.h"

namespace acceld {
namespace {

constexpr long kPidfdOpen = 434;  // The same on every architecture; newer than our sysroot.
constexpr size_t kMaxOutputBytes = size_t{1} << 20;

bool HasEnded(pid_t pid) {
  siginfo_t info{};
  return waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

// Ends with a null.
std::vector<char*> Pointers(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

// When one end of a pipe closes, Linux signals the owner of the other, and it closes a process's
// descriptors however that ends. Either end may go first. Unlike PR_SET_PDEATHSIG, this reaches the
// child's own children, and they cannot undo it.
void KillGroupOnClose(const Pipe& pipe, pid_t group) {
  for (const int end : {pipe.read.get(), pipe.write.get()}) {
    fcntl(end, F_SETOWN, -group);
    fcntl(end, F_SETSIG, SIGKILL);
    fcntl(end, F_SETFL, O_ASYNC);
  }
}

std::string SignalName(int signal) {
  switch (signal) {
    case SIGABRT:
      return "SIGABRT";
    case SIGBUS:
      return "SIGBUS";
    case SIGFPE:
      return "SIGFPE";
    case SIGILL:
      return "SIGILL";
    case SIGKILL:
      return "SIGKILL";
    case SIGSEGV:
      return "SIGSEGV";
    case SIGTERM:
      return "SIGTERM";
    default:
      return absl::StrCat("signal ", signal);
  }
}

}  // namespace

absl::StatusOr<Process> Process::Spawn(const std::vector<std::string>& argv,
                                       const std::vector<int>& descriptors,
                                       const SpawnOptions& options) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  const absl::Cleanup destroy = [&] {
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
  };

  // Move every source above the targets first, so that no dup2 overwrites a later source.
  std::vector<Fd> sources;
  for (const int fd : descriptors) {
    const Fd& source = sources.emplace_back(fcntl(fd, F_DUPFD_CLOEXEC, descriptors.size() + 1));
    if (!source.valid()) return absl::ErrnoToStatus(errno, "cannot pass a descriptor");
    posix_spawn_file_actions_adddup2(&actions, source.get(), static_cast<int>(sources.size()));
  }
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);

  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  constexpr short kFlags = POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF;
  posix_spawnattr_setflags(&attributes,
                           options.own_group ? kFlags | POSIX_SPAWN_SETPGROUP : kFlags);

  const std::vector<char*> arguments = Pointers(argv);
  const std::vector<char*> variables =
      options.environment ? Pointers(*options.environment) : std::vector<char*>();
  Pipe kill_switch;
  if (options.own_group) {
    ASSIGN_OR_RETURN(kill_switch, Pipe::Create());
  }
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, argv[0].c_str(), &actions, &attributes, arguments.data(),
                                 options.environment ? variables.data() : environ);
  if (error != 0) return absl::ErrnoToStatus(error, absl::StrCat("cannot run ", argv[0]));
  if (options.own_group) KillGroupOnClose(kill_switch, pid);
  return Process(pid, std::move(kill_switch));
}

Process::Process(pid_t pid, Pipe kill_switch)
    : pid_(pid),
      exit_fd_(static_cast<int>(syscall(kPidfdOpen, pid, 0))),
      kill_switch_(std::move(kill_switch)) {}

Process::Process(Process&& other) noexcept
    : pid_(std::exchange(other.pid_, 0)),
      exit_fd_(std::move(other.exit_fd_)),
      kill_switch_(std::move(other.kill_switch_)) {}

Process::~Process() {
  if (pid_ != 0) Reap();
}

void Process::SpareOnParentExit() {
  for (const int end : {kill_switch_.read.get(), kill_switch_.write.get()}) fcntl(end, F_SETFL, 0);
  kill_switch_ = {};
}

bool Process::AwaitEnd(absl::Duration timeout) const {
  const absl::Time deadline = MonotonicNow() + timeout;
  // The descriptor is readable too early if a debugger holds the child.
  for (bool told = !exit_fd_.valid(); !HasEnded(pid_); told = true) {
    if (MonotonicNow() >= deadline) return false;
    if (told) {
      absl::SleepFor(absl::Milliseconds(1));
    } else {
      WaitReadable(exit_fd(), deadline);
    }
  }
  return true;
}

void Process::Kill(absl::Duration grace) {
  AwaitEnd(grace);
  // Until it is reaped the child keeps its id, so neither signal can reach a stranger.
  kill(-pid_, SIGKILL);
  kill(pid_, SIGKILL);
}

std::optional<int> Process::TryReap(absl::Duration timeout) {
  if (!AwaitEnd(timeout)) return std::nullopt;
  int wait_status = 0;
  waitpid(std::exchange(pid_, 0), &wait_status, WNOHANG);
  return wait_status;
}

int Process::Reap(absl::Duration grace) {
  constexpr absl::Duration kReapTimeout = absl::Seconds(30);
  Kill(grace);
  const int wait_status = TryReap(kReapTimeout).value_or(SIGKILL);
  Abandon();
  return wait_status;
}

std::string DescribeExit(int wait_status) {
  if (WIFSIGNALED(wait_status)) return "was killed by " + SignalName(WTERMSIG(wait_status));
  return absl::StrCat("exited with status ", WEXITSTATUS(wait_status));
}

bool WaitReadable(int fd, absl::Time deadline) {
  pollfd entry{.fd = fd, .events = POLLIN};
  while (true) {
    const timespec left = absl::ToTimespec(
        std::clamp(deadline - MonotonicNow(), absl::ZeroDuration(), absl::Hours(24 * 365)));
    const int ready = ppoll(&entry, 1, &left, nullptr);
    if (ready >= 0 || errno != EINTR) return ready > 0;
  }
}

absl::StatusOr<ProcessOutput> RunProcess(const std::vector<std::string>& argv,
                                         absl::Duration timeout,
                                         const std::vector<int>& extra_descriptors,
                                         const SpawnOptions& options) {
  const absl::Time deadline = MonotonicNow() + timeout;
  ASSIGN_OR_RETURN(Pipe pipe, Pipe::Create());
  std::vector<int> descriptors = {pipe.write.get(), pipe.write.get()};
  descriptors.insert(descriptors.end(), extra_descriptors.begin(), extra_descriptors.end());
  ASSIGN_OR_RETURN(Process process, Process::Spawn(argv, descriptors, options));
  pipe.write = Fd();

  ProcessOutput output;
  std::array<char, 4096> chunk;
  while (true) {
    if (MonotonicNow() > deadline || !WaitReadable(pipe.read.get(), deadline)) {
      return absl::DeadlineExceededError(
          absl::StrCat(argv[0], " did not finish within ", absl::FormatDuration(timeout)));
    }
    const ssize_t size = read(pipe.read.get(), chunk.data(), chunk.size());
    if (size <= 0) break;
    if (output.text.size() < kMaxOutputBytes) output.text.append(chunk.data(), size);
  }
  output.wait_status = process.Reap(deadline - MonotonicNow());
  return output;
}

}  // namespace acceld
