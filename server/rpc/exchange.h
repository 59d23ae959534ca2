// The messages of one call. Every method is served as a stream of raw bytes, so that nothing is
// read before its caller is known. Belongs to the call's thread.
#pragma once

#include <grpcpp/impl/proto_utils.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/sync_stream.h>

#include "absl/status/statusor.h"
#include "google/protobuf/message.h"

namespace acceld::rpc {

class Exchange {
 public:
  using Message = google::protobuf::Message;
  using Stream = grpc::ServerReaderWriter<google::protobuf::MessageLite, grpc::ByteBuffer>;

  Exchange(grpc::ServerContext& context, Stream& stream) : context_(context), stream_(stream) {}

  grpc::ServerContext& context() const { return context_; }

  // False once the client has sent its last, or gone.
  absl::StatusOr<bool> Read(Message& request);
  absl::Status ReadFirst(Message& request);

  void SendHeaders() { stream_.SendInitialMetadata(); }
  absl::Status Write(const Message& response);
  // It leaves together with the call's status.
  void WriteLast(const Message& response) { stream_.WriteLast(response, {}); }

 private:
  grpc::ServerContext& context_;
  Stream& stream_;
};

}  // namespace acceld::rpc
