// Takes every call but Execute from gRPC, and gives it a thread once it is known whose it is and
// that it is within the limits. gRPC's own dispatch starts a thread first, so that a burst of calls
// without credentials takes them all.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "server/rpc/calls/authenticator.h"
#include "server/rpc/calls/call_context.h"
#include "server/rpc/calls/exchange.h"
#include "server/rpc/threads/thread_pool.h"

namespace acceld::rpc {

// Once the server runs, it belongs to whichever thread is reading the completion queue.
class Dispatcher {
 public:
  // Serves a call on a thread of its own, which it may block.
  using Handler = std::function<absl::Status(Exchange&)>;
  // Chooses a call's handler from its metadata, without waiting, even for a session's lock. The
  // call counts as unauthenticated unless this admits it.
  using Method = std::function<Handler(Authenticator::Call&, const CallContext&)>;

  explicit Dispatcher(const Authenticator& authenticator);
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher();

  // These three come before the server starts. `path` is "/package.Service/Method".
  void Add(const std::string& path, Method method) { methods_[path] = std::move(method); }
  // For a method that needs no credentials.
  void AddPublic(const std::string& path, Handler handler);
  void Register(grpc::ServerBuilder& builder) { builder.RegisterAsyncGenericService(&service_); }

  // `arrivals` announces the next call with this object as its tag. Dispatch takes that call.
  void Listen(grpc::ServerCompletionQueue& arrivals);
  void Dispatch();
  // After the server has shut down: waits for the calls' threads.
  void Stop();

 private:
  struct Arrival;

  Handler Choose(Arrival& call, Authenticator::Call& admission);

  const Authenticator& authenticator_;
  absl::flat_hash_map<std::string, Method> methods_;
  grpc::AsyncGenericService service_;
  std::unique_ptr<Arrival> next_;
  // The calls that have a thread, and those of them without a tenant.
  std::atomic<int> running_ = 0;
  std::atomic<int> unauthenticated_ = 0;
  ThreadPool handlers_;
  // Waits for cancelled calls to end.
  ThreadPool cleaner_;
};

}  // namespace acceld::rpc
