// Child processes. A Process belongs to one thread.
#pragma once

#include <sched.h>
#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/os/file.h"

namespace acceld {

struct SpawnOptions {
  // NAME=VALUE. Unset for the parent's.
  std::optional<std::vector<std::string>> environment;
  // The whole group is killed when the parent ends, even by SIGKILL. Otherwise the child stays in
  // the parent's group, and ends when that is killed.
  bool own_group = true;
};

// Destruction kills the child, with its process group if it has its own, and reaps it.
class Process {
 public:
  // The child's descriptor i + 1 is `descriptors[i]`, and its standard input is empty. `argv[0]`
  // is looked up on PATH unless it has a slash.
  static absl::StatusOr<Process> Spawn(const std::vector<std::string>& argv,
                                       const std::vector<int>& descriptors,
                                       const SpawnOptions& options = {});

  Process(Process&& other) noexcept;
  Process& operator=(Process&&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  // Readable once the child has ended. -1 on kernels before 5.3, which poll() skips.
  int exit_fd() const { return exit_fd_.get(); }

  // Gives the child `grace` to end by itself, and kills its group.
  void Kill(absl::Duration grace = absl::ZeroDuration());
  // Its wait status, if it ends in time. Not even SIGKILL ends a process that is stuck in a driver.
  std::optional<int> TryReap(absl::Duration timeout);
  // Both, with a timeout of some seconds. A child that outlasts it counts as killed, and is left.
  int Reap(absl::Duration grace = absl::ZeroDuration());
  // Leaves it as it is, for good.
  void Abandon() { pid_ = 0; }
  // For a child that notices its parent's end by itself, and has things to clean up then.
  void SpareOnParentExit();

 private:
  Process(pid_t pid, Pipe kill_switch);

  bool AwaitEnd(absl::Duration timeout) const;

  pid_t pid_;
  Fd exit_fd_;
  // Closing it kills the child's group.
  Pipe kill_switch_;
};

// "exited with status 3", "was killed by SIGSEGV".
std::string DescribeExit(int wait_status);

struct ProcessOutput {
  int wait_status = 0;
  // Standard output and error together, up to 1 MiB.
  std::string text;
};

// Runs a command to its end. `extra_descriptors` become 3, 4, ... in the child.
absl::StatusOr<ProcessOutput> RunProcess(const std::vector<std::string>& argv,
                                         absl::Duration timeout,
                                         const std::vector<int>& extra_descriptors = {},
                                         const SpawnOptions& options = {});

// Whether `fd` has data, or has ended, by `deadline` on the monotonic clock.
bool WaitReadable(int fd, absl::Time deadline);

}  // namespace acceld
