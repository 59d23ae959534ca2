// Samples what a worker and the programs that it starts take from the host. A limit on address
// space would not do, as drivers reserve terabytes, and a cgroup needs privileges.
// Belongs to one thread.
#pragma once

#include <sched.h>
#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace acceld::worker {

class ResourceGuard {
 public:
  // `worker` leads its process group. `scratch` has the folders that it may write.
  ResourceGuard(pid_t worker, std::vector<std::filesystem::path> scratch, bool starts_programs)
      : worker_(worker), scratch_(std::move(scratch)), starts_programs_(starts_programs) {}

  // Why the worker must be ended. `max_bytes` bounds its resident memory, and also its files.
  absl::Status Check(uint64_t max_bytes);
  // Whether the last check found next to nothing running.
  bool idle() const { return idle_; }

 private:
  // Since the last call.
  absl::Duration ProcessorTime();

  const pid_t worker_;
  const std::vector<std::filesystem::path> scratch_;
  const bool starts_programs_;
  absl::Duration processor_time_;
  bool had_children_ = false;
  bool idle_ = false;
};

}  // namespace acceld::worker
