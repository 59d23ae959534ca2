#include "server/compiler/compiler_client.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"
#include "base/api/errors.h"
#include "base/clock.h"
#include "base/ipc/socket.h"
#include "base/os/file.h"
#include "base/os/process.h"
#include "base/status_macros.h"
#include "server/compiler/binary_message.h"
#include "server/protocol/control.h"
#include "server/protocol/control.pb.h"

namespace acceld::compile {

void CompilerClient::SetTimeout(absl::Duration timeout) {
  timeout_ = timeout;
  deadline_ = MonotonicNow() + timeout;
}

absl::StatusOr<backend::Binary> CompilerClient::CompileOffline(std::string_view target,
                                                               const v1::ProgramSource& source) {
  worker::CompileJob job;
  *job.mutable_source() = source;
  job.set_backend_target(target);
  return Run(job);
}

absl::StatusOr<backend::Binary> CompilerClient::CompileSlang(v1::KernelFormat target,
                                                             const v1::ProgramSource& source) {
  worker::CompileJob job;
  *job.mutable_source() = source;
  job.set_slang_target(target);
  return Run(job);
}

absl::StatusOr<backend::Binary> CompilerClient::Run(const worker::CompileJob& job) {
  const std::string& name = job.source().name();
  while (MonotonicNow() < deadline_) {
    Fd started;
    RETURN_IF_ERROR(CallSupervisor(worker::kUseCompiler, &started));
    const bool is_new = started.valid();
    if (is_new) process_ = std::move(started);
    if (const auto result = Exchange(job)) {
      if (result->has_error()) return FromProto(result->error());
      return FromMessage(result->binary());
    }
    const bool timed_out = MonotonicNow() >= deadline_;
    const absl::Status cause = CallSupervisor(worker::kEndCompiler);
    // An older process may have ended because it was idle, or of what earlier jobs left in it. So
    // the source is to blame only once it has had a new one.
    if (is_new && !timed_out) return CompileFailed(name, absl::StrCat("error: ", cause.message()));
  }
  return CompileFailed(
      name, absl::StrCat("error: the compiler was ended: it ran for more than the limit of ",
                         absl::FormatDuration(timeout_), " that --max_compile_time sets"));
}

absl::Status CompilerClient::CallSupervisor(std::string_view request, Fd* attachment) const {
  worker::ControlReply reply;
  absl::Status status = SendPacket(supervisor_, request);
  if (status.ok()) status = worker::ReceiveControl(supervisor_, reply, SIZE_MAX, attachment);
  if (!status.ok())
    return Internal("cannot ask the daemon for a compiler process: ", status.message(),
                    "; open the device again");
  return reply.has_error() ? FromProto(reply.error()) : absl::OkStatus();
}

std::optional<worker::CompileResult> CompilerClient::Exchange(const worker::CompileJob& job) const {
  worker::CompileResult result;
  if (worker::SendControl(process_.get(), job).ok() && WaitReadable(process_.get(), deadline_) &&
      worker::ReceiveControl(process_.get(), result, SIZE_MAX).ok()) {
    return result;
  }
  return std::nullopt;
}

}  // namespace acceld::compile
