#include "server/rpc/calls/exchange.h"

#include <grpcpp/support/proto_buffer_reader.h>

#include <cstdint>

#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/grpc/grpc_support.h"
#include "base/status_macros.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"

namespace acceld::rpc {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::CodedInputStream;
using Wire = google::protobuf::internal::WireFormatLite;

// What a message of 4 MiB can have at the very most.
constexpr int64_t kMaxFields = int64_t{1} << 21;

// Stops early once `count` is over the limit. The API's messages do not contain themselves, so the
// depth is bounded.
bool CountFields(CodedInputStream& input, const Descriptor& type, int64_t& count) {
  for (uint32_t tag = 0; count <= kMaxFields && (tag = input.ReadTag()) != 0; ++count) {
    // Nothing in the API is a group, and skipping one would leave its fields uncounted.
    if (Wire::GetTagWireType(tag) == Wire::WIRETYPE_START_GROUP) return false;
    const FieldDescriptor* field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
    int size = 0;
    if (Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED || field == nullptr) {
      if (!Wire::SkipField(&input, tag)) return false;
    } else if (!input.ReadVarintSizeAsInt(&size)) {
      return false;
    } else if (field->message_type() != nullptr) {
      const auto limit = input.PushLimit(size);
      if (!CountFields(input, *field->message_type(), count)) return false;
      input.PopLimit(limit);
    } else {
      if (field->is_packable()) count += size / 2;
      if (!input.Skip(size)) return false;
    }
  }
  return true;
}

// Two bytes on the wire can be a hundred in memory, so a large request's fields are counted first.
absl::Status ParseRequest(grpc::ByteBuffer& bytes, google::protobuf::Message& request) {
  bool sound = true;
  if (bytes.Length() > 2 * kMaxFields) {
    grpc::ProtoBufferReader reader(&bytes);
    CodedInputStream input(&reader);
    int64_t count = 0;
    sound = CountFields(input, *request.GetDescriptor(), count);
    if (count > kMaxFields) {
      return LimitExceeded("the request has more than ", kMaxFields, " fields, which is the limit");
    }
  }
  if (sound &&
      grpc::SerializationTraits<google::protobuf::MessageLite>::Deserialize(&bytes, &request).ok())
    return absl::OkStatus();
  return InvalidArgument("the request cannot be parsed as ", request.GetTypeName());
}

grpc::ByteBuffer Serialized(const google::protobuf::MessageLite& message) {
  grpc::ByteBuffer bytes;
  bool owned = false;
  grpc::SerializationTraits<google::protobuf::MessageLite>::Serialize(message, &bytes, &owned);
  return bytes;
}

}  // namespace

bool Exchange::Read(grpc::ByteBuffer& bytes) {
  stream_.Read(&bytes, &context_);
  return context_.Await();
}

absl::StatusOr<bool> Exchange::Read(Message& request) {
  grpc::ByteBuffer bytes;
  if (!Read(bytes)) return false;
  RETURN_IF_ERROR(ParseRequest(bytes, request));
  return true;
}

absl::Status Exchange::ReadFirst(Message& request) {
  ASSIGN_OR_RETURN(const bool present, Read(request));
  return present ? absl::OkStatus() : InvalidArgument("the call has no first message");
}

void Exchange::SendHeaders() {
  stream_.SendInitialMetadata(&context_);
  context_.Await();
}

absl::Status Exchange::Write(const grpc::ByteBuffer& bytes) {
  stream_.Write(bytes, &context_);
  if (context_.Await()) return absl::OkStatus();
  return MakeError(v1::ERROR_REASON_CANCELLED, "the client has gone");
}

absl::Status Exchange::Write(const Message& response) { return Write(Serialized(response)); }

void Exchange::WriteLast(const Message& response) { last_ = Serialized(response); }

void Exchange::Finish(const absl::Status& status) {
  if (status.ok() && last_.Valid()) {
    stream_.WriteAndFinish(last_, {}, grpc::Status::OK, &context_);
  } else {
    stream_.Finish(ToGrpc(status), &context_);
  }
  context_.Await();
}

}  // namespace acceld::rpc
