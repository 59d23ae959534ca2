// The standard reflection service, which needs no credentials. gRPC's implementation works only
// with its own dispatch, so it runs in a server without ports, and each request is passed on to
// that. Thread-safe.
#pragma once

#include <grpcpp/server.h>

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "acceld/v1/service.grpc.pb.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "server/rpc/calls/dispatcher.h"
#include "server/rpc/calls/exchange.h"

namespace acceld::rpc {

class Reflection {
 public:
  // It outlives the dispatcher's calls.
  explicit Reflection(Dispatcher& dispatcher);
  Reflection(const Reflection&) = delete;
  Reflection& operator=(const Reflection&) = delete;
  ~Reflection();

  // gRPC would add its implementation to every server.
  static void LeaveOutOf(grpc::ServerBuilder& builder);

 private:
  absl::Status Serve(const std::string& path, Exchange& exchange) const;

  // Only to be listed.
  v1::Acceld::Service acceld_;
  grpc::health::v1::Health::Service health_;
  std::unique_ptr<grpc::ServerCompletionQueue> unused_queue_;
  std::unique_ptr<grpc::Server> server_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace acceld::rpc
