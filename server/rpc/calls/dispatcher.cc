#include "server/rpc/calls/dispatcher.h"

#include <cstddef>
#include <optional>

#include "base/api/errors.h"

namespace acceld::rpc {
namespace {

constexpr int kMaxCallThreads = 4096;
// For telling callers that all of those are in use.
constexpr int kRefusalThreads = 64;
// Connections keeps far fewer such calls in progress, but those that it ends take a moment to
// leave.
constexpr int kMaxUnauthenticatedThreads = 768;
constexpr size_t kMaxCallsToClean = 2048;

Dispatcher::Handler Failing(absl::Status error) {
  return [error = std::move(error)](Exchange&) { return error; };
}

}  // namespace

struct Dispatcher::Arrival {
  Exchange exchange;
  std::optional<Authenticator::Call> admission;
};

Dispatcher::Dispatcher(const Authenticator& authenticator)
    : authenticator_(authenticator), handlers_(kMaxCallThreads + kRefusalThreads), cleaner_(1) {}

Dispatcher::~Dispatcher() = default;

void Dispatcher::AddPublic(const std::string& path, Handler handler) {
  Add(path, [handler = std::move(handler)](auto&, auto&) { return handler; });
}

void Dispatcher::Listen(grpc::ServerCompletionQueue& arrivals) {
  next_ = std::make_unique<Arrival>();
  next_->exchange.Request(service_, arrivals, this);
}

// Null if the call is not worth a thread.
Dispatcher::Handler Dispatcher::Choose(Arrival& call, Authenticator::Call& admission) {
  if (!admission.IsConnected() || running_ >= kMaxCallThreads + kRefusalThreads) return nullptr;
  const CallContext& context = call.exchange.context();
  // Its connection may have closed, and another have taken that one's name.
  if (context.IsCancelled()) return nullptr;
  const auto method = methods_.find(context.grpc().method());
  const Handler handler = method != methods_.end()
                              ? method->second(admission, context)
                              : Failing(absl::UnimplementedError("the daemon has no such method"));
  if (!admission.admitted() &&
      (!admission.CountAsUnauthenticated() || unauthenticated_ >= kMaxUnauthenticatedThreads)) {
    return nullptr;
  }
  if (running_ < kMaxCallThreads) return handler;
  return Failing(
      LimitExceeded("the daemon has ", kMaxCallThreads, " calls in progress, which is its limit"));
}

void Dispatcher::Dispatch() {
  std::unique_ptr<Arrival> call = std::move(next_);
  Authenticator::Call& admission =
      call->admission.emplace(authenticator_, call->exchange.context().grpc());
  Handler handler = Choose(*call, admission);
  if (handler == nullptr) {
    admission.Drop();
    call->admission.reset();
    call->exchange.context().TryCancel();
    // Otherwise it ends here, which keeps this thread from reading more.
    if (cleaner_.waiting() < kMaxCallsToClean) cleaner_.Run([call = std::move(call)] {});
    return;
  }
  const int unauthenticated = admission.admitted() ? 0 : 1;
  ++running_;
  unauthenticated_ += unauthenticated;
  handlers_.Run(
      [this, unauthenticated, call = std::move(call), handler = std::move(handler)]() mutable {
        call->exchange.Finish(handler(call->exchange));
        call = nullptr;
        unauthenticated_ -= unauthenticated;
        --running_;
      });
}

void Dispatcher::Stop() {
  next_ = nullptr;
  handlers_.Join();
  cleaner_.Join();
}

}  // namespace acceld::rpc
