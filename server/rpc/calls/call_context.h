// A gRPC call with a completion queue of its own, so that one thread can accept it and another can
// wait for its operations. Belongs to one thread at a time, except for TryCancel.
#pragma once

#include <grpcpp/completion_queue.h>
#include <grpcpp/generic/async_generic_service.h>

#include <string_view>

namespace acceld::rpc {

class CallContext {
 public:
  CallContext() { grpc_.AsyncNotifyWhenDone(&ended_); }
  CallContext(const CallContext&) = delete;
  CallContext& operator=(const CallContext&) = delete;
  // Waits for the call to end, if it has begun.
  ~CallContext();

  grpc::GenericServerContext& grpc() { return grpc_; }
  const grpc::GenericServerContext& grpc() const { return grpc_; }
  grpc::CompletionQueue& queue() { return queue_; }

  // Whether the client has gone, or its deadline has passed. No operation may be in progress.
  bool IsCancelled() const;
  void TryCancel() { grpc_.TryCancel(); }
  // Waits for the one operation in progress, whose tag is this object. Returns whether it
  // succeeded.
  bool Await();

 private:
  mutable grpc::CompletionQueue queue_;
  grpc::GenericServerContext grpc_;
  mutable bool ended_ = false;
};

// Empty if absent.
std::string_view Metadata(const grpc::ServerContextBase& context, const char* key);
inline std::string_view Metadata(const CallContext& context, const char* key) {
  return Metadata(context.grpc(), key);
}

}  // namespace acceld::rpc
