// Starts, limits and ends the compiler process of one worker, when that worker asks. The two
// processes talk to each other directly, so the daemon sees no source and no binary here.
//
// The compiler process has the worker's sandbox, without the device nodes and with what its
// compilers need. It has a process group and scratch folders of its own. A thread that this object
// owns does all the work.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/os/file.h"
#include "base/thread_group.h"
#include "server/protocol/control.pb.h"

namespace acceld::worker {

class CompilerSupervisor {
 public:
  // How much of the host's memory the compiler process may have now. Called on the supervisor's
  // thread.
  using MemoryLimit = absl::AnyInvocable<uint64_t()>;

  // `socket` is the other end of the worker's kCompilerSupervisorFd. If no thread can be started
  // it is closed, and the worker reports that when it has something to compile.
  CompilerSupervisor(std::string program, DriverConfig driver, Fd socket, MemoryLimit memory_limit);
  // Ends the compiler process, and waits for that.
  ~CompilerSupervisor();

 private:
  class Child;

  void Serve();
  // Fails once the worker has gone, or has broken the protocol.
  absl::Status HandleRequest();
  // Returns the worker's socket to it.
  absl::StatusOr<Fd> StartChild();
  // Notes why it ended: `cause`, or its own exit status if that is OK.
  void EndChild(const absl::Status& cause = absl::OkStatus());

  const std::string program_;
  DriverConfig driver_;
  const Fd socket_;
  MemoryLimit memory_limit_;
  std::unique_ptr<Child> child_;
  absl::Status last_exit_;
  ThreadGroup thread_;
};

}  // namespace acceld::worker
