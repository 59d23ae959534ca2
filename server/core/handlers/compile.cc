#include "server/core/handlers/compile.h"

#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/clock.h"
#include "base/status_macros.h"
#include "server/core/link/link.h"
#include "server/core/util/settings.h"
#include "server/core/validation/sources.h"
#include "server/protocol/control.pb.h"

namespace acceld::core {
namespace {

class Outcome {
 public:
  // The first counts.
  void Set(absl::StatusOr<v1::CompileResponse> result) {
    const absl::MutexLock lock(mutex_);
    if (!result_) result_ = std::move(result);
    decided_.Signal();
  }

  std::optional<absl::StatusOr<v1::CompileResponse>> Await(absl::Duration timeout) {
    const absl::MutexLock lock(mutex_);
    if (!result_) decided_.WaitWithTimeout(&mutex_, timeout);
    return result_;
  }

 private:
  absl::Mutex mutex_;
  absl::CondVar decided_;
  std::optional<absl::StatusOr<v1::CompileResponse>> result_ ABSL_GUARDED_BY(mutex_);
};

class CompilerListener final : public worker::Listener {
 public:
  CompilerListener(std::shared_ptr<Outcome> outcome, Tenant::Permit permit)
      : outcome_(std::move(outcome)), permit_(std::move(permit)) {}

  absl::Status OnReplies(std::span<const worker::Reply> replies) override {
    return replies.empty() ? absl::OkStatus() : Internal("it speaks unasked");
  }

  absl::Status OnControl(const worker::ControlReply& reply) override {
    if (reply.has_error()) outcome_->Set(FromProto(reply.error()));
    if (reply.has_translation()) outcome_->Set(reply.translation());
    return absl::OkStatus();
  }

  bool OnStuck(const absl::Status&) override { return false; }
  void OnExit(const absl::Status& cause) override {
    outcome_->Set(
        CompileFailed("the source", absl::StrCat("error: the compiler ended: ", cause.message())));
  }

 private:
  const std::shared_ptr<Outcome> outcome_;
  const Tenant::Permit permit_;
};

}  // namespace

absl::StatusOr<v1::CompileResponse> Compile(const Environment& environment, Tenant& tenant,
                                            const v1::CompileRequest& request, const Call& call) {
  if (request.source().format() != v1::KERNEL_FORMAT_SLANG)
    return InvalidArgument("Compile takes slang, not ", NameOf(request.source().format()));
  worker::ControlRequest control;
  ASSIGN_OR_RETURN(*control.mutable_compile()->mutable_source(), CheckSource(request.source()));
  control.mutable_compile()->set_kernel(request.kernel());

  const Settings& settings = environment.settings;
  ASSIGN_OR_RETURN(Tenant::Permit permit, tenant.TakeWorker());
  worker::ControlRequest::Open open;
  *open.mutable_driver() = environment.catalog.Get()->bare_worker();
  const auto outcome = std::make_shared<Outcome>();
  ASSIGN_OR_RETURN(const auto link,
                   environment.launcher.Start(
                       open, std::make_unique<CompilerListener>(outcome, std::move(permit))));
  const absl::Cleanup end = [&] { link.supervisor->Kill(absl::CancelledError()); };
  link.supervisor->AllowMemory(settings.max_worker_memory);
  // If this fails the worker has ended, and its cause is the better error.
  link.messages->SendControl(control, -1).IgnoreError();
  const absl::Duration limit =
      tenant.policy()->max_compile_time.value_or(settings.session_limits.max_compile_time);
  for (const absl::Time deadline = MonotonicNow() + limit; MonotonicNow() < deadline;) {
    if (auto result = outcome->Await(Call::kCheckInterval)) return *std::move(result);
    RETURN_IF_ERROR(call.Check());
  }
  return MakeError(v1::ERROR_REASON_TIME_LIMIT,
                   "the compile took more than the limit of " + absl::FormatDuration(limit));
}

}  // namespace acceld::core
