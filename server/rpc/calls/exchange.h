// The messages of one call. Every method is served as a stream of raw bytes, so that nothing is
// read before its caller is known. Reading and writing block. Belongs to the call's thread.
#pragma once

#include <grpcpp/impl/proto_utils.h>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "google/protobuf/message.h"
#include "server/rpc/calls/call_context.h"

namespace acceld::rpc {

class Exchange {
 public:
  using Message = google::protobuf::Message;

  // Becomes the next call of `service`, which `arrivals` announces with `tag`.
  void Request(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& arrivals,
               void* tag) {
    service.RequestCall(&context_.grpc(), &stream_, &context_.queue(), &arrivals, tag);
  }

  CallContext& context() { return context_; }

  // False once the client has sent its last, or gone.
  bool Read(grpc::ByteBuffer& bytes);
  absl::StatusOr<bool> Read(Message& request);
  absl::Status ReadFirst(Message& request);

  void SendHeaders();
  absl::Status Write(const grpc::ByteBuffer& bytes);
  absl::Status Write(const Message& response);
  // It leaves together with the call's status.
  void WriteLast(const Message& response);
  void Finish(const absl::Status& status);

 private:
  CallContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_.grpc()};
  grpc::ByteBuffer last_;
};

}  // namespace acceld::rpc
