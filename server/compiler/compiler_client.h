// A worker's connection to its compiler process. The daemon starts, limits and ends that process
// when the worker asks, so a worker needs no right to start one. Belongs to the thread that loads.
#pragma once

#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"
#include "base/os/file.h"
#include "server/protocol/control.pb.h"

namespace acceld::compile {

// A compiler that crashes, or passes its limit of memory or time, gives a compile error.
class CompilerClient final : public backend::OfflineCompiler {
 public:
  // `supervisor` is a socket to the daemon, which stays the caller's.
  explicit CompilerClient(int supervisor) : supervisor_(supervisor) {}

  // The jobs from now on have that long, all together.
  void SetTimeout(absl::Duration timeout);

  absl::StatusOr<backend::Binary> CompileOffline(std::string_view target,
                                                 const v1::ProgramSource& source) override;
  // The code is a slang::Module.
  absl::StatusOr<backend::Binary> CompileSlang(v1::KernelFormat target,
                                               const v1::ProgramSource& source);

 private:
  absl::StatusOr<backend::Binary> Run(const worker::CompileJob& job);
  // Returns the error that the daemon replies with.
  absl::Status CallSupervisor(std::string_view request, Fd* attachment = nullptr) const;
  // Nothing if the process ends, or the time does.
  std::optional<worker::CompileResult> Exchange(const worker::CompileJob& job) const;

  const int supervisor_;
  Fd process_;
  absl::Duration timeout_ = absl::InfiniteDuration();
  absl::Time deadline_ = absl::InfiniteFuture();
};

}  // namespace acceld::compile
