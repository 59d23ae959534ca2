// Samples what a worker or a compiler process, and the programs that it starts, take from the host.
// A limit on address space would not do, as drivers reserve terabytes, and a cgroup needs
// privileges. Belongs to one thread.
#pragma once

#include <sched.h>
#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace acceld::worker {

// Of a process, and 0 if it has gone.
uint64_t ResidentBytes(pid_t process);

class ResourceGuard {
 public:
  // `worker` leads its process group. `scratch` has the folders that it may write. `role` names it
  // in errors.
  ResourceGuard(pid_t worker, std::vector<std::filesystem::path> scratch, bool starts_programs,
                std::string role = "worker")
      : worker_(worker),
        scratch_(std::move(scratch)),
        starts_programs_(starts_programs),
        role_(std::move(role)) {}

  // Why the worker must be ended. `max_bytes` bounds its resident memory, and also its files.
  absl::Status Check(uint64_t max_bytes);
  // Whether the last check found next to nothing running.
  bool idle() const { return idle_; }

 private:
  absl::Status CheckLimits(uint64_t max_bytes);
  // Since the last call.
  absl::Duration ProcessorTime();

  const pid_t worker_;
  const std::vector<std::filesystem::path> scratch_;
  const bool starts_programs_;
  const std::string role_;
  uint64_t resident_bytes_ = 0;
  absl::Duration processor_time_;
  bool had_children_ = false;
  bool idle_ = false;
};

}  // namespace acceld::worker
