#include "server/compiler/process/serve.h"

#include <cstdint>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "backends/backend.h"
#include "base/api/errors.h"
#include "base/clock.h"
#include "base/os/process.h"
#include "base/status_macros.h"
#include "server/compiler/binary_message.h"
#include "server/compiler/slang/compiler.h"
#include "server/compiler/slang/module.pb.h"
#include "server/protocol/control.h"
#include "server/protocol/control.pb.h"
#include "server/protocol/scratch.h"

namespace acceld::compile {
namespace {

constexpr absl::Duration kIdleTimeout = absl::Minutes(1);

absl::StatusOr<backend::Binary> RunJob(const worker::CompileJob& job,
                                       backend::OfflineCompiler& compiler) {
  if (job.has_backend_target()) return compiler.CompileOffline(job.backend_target(), job.source());
  backend::Binary binary;
  ASSIGN_OR_RETURN(const slang::Module module,
                   slang::CompileModule(job.source(), job.slang_target(), binary.log));
  binary.code = module.SerializeAsString();
  return binary;
}

}  // namespace

void ServeCompileJobs(int socket, backend::OfflineCompiler& compiler) {
  while (WaitReadable(socket, MonotonicNow() + kIdleTimeout)) {
    worker::CompileJob job;
    if (!worker::ReceiveControl(socket, job, SIZE_MAX).ok()) return;
    worker::ChooseScratchFolder();
    worker::CompileResult result;
    if (auto binary = RunJob(job, compiler); binary.ok()) {
      *result.mutable_binary() = ToMessage(*std::move(binary));
    } else {
      *result.mutable_error() = ToProto(binary.status());
    }
    if (!worker::SendControl(socket, result).ok()) return;
  }
}

}  // namespace acceld::compile
