#include "server/worker/control.h"

#include <array>

#include "base/shared_memory.h"
#include "base/socket.h"
#include "base/status_macros.h"

namespace acceld::worker {
namespace {

absl::Status Parse(const Fd& file, google::protobuf::MessageLite& message, size_t max_size) {
  ASSIGN_OR_RETURN(const std::string bytes, ReadSealedFile(file.get(), max_size));
  if (!message.ParseFromString(bytes)) return absl::DataLossError("a control message is malformed");
  return absl::OkStatus();
}

}  // namespace

absl::Status SendControl(int socket, const google::protobuf::MessageLite& message) {
  ASSIGN_OR_RETURN(const Fd file, SealedFile("acceld-control", message.SerializeAsString()));
  return SendPacket(socket, "m", std::array{file.get()});
}

absl::Status ReceiveControl(int socket, google::protobuf::MessageLite& message, size_t max_size) {
  ASSIGN_OR_RETURN(const Packet packet, ReceivePacket(socket));
  if (packet.descriptors.size() != 1) return absl::DataLossError("a control packet has no message");
  return Parse(packet.descriptors[0], message, max_size);
}

absl::Status SendReply(int socket, ControlReply reply) {
  if (reply.binary().empty()) return SendControl(socket, reply);
  ASSIGN_OR_RETURN(const Fd binary, SealedFile("acceld-binary", reply.binary()));
  reply.clear_binary();
  ASSIGN_OR_RETURN(const Fd file, SealedFile("acceld-control", reply.SerializeAsString()));
  return SendPacket(socket, "m", std::array{file.get(), binary.get()});
}

absl::Status ReceiveReply(int socket, ControlReply& reply, size_t max_size) {
  ASSIGN_OR_RETURN(const Packet packet, ReceivePacket(socket));
  if (packet.descriptors.empty()) return absl::DataLossError("a control packet has no message");
  RETURN_IF_ERROR(Parse(packet.descriptors[0], reply, max_size));
  if (packet.descriptors.size() > 1) {
    ASSIGN_OR_RETURN(*reply.mutable_binary(),
                     ReadSealedFile(packet.descriptors[1].get(), kMaxCachedBinaryBytes));
  }
  return absl::OkStatus();
}

}  // namespace acceld::worker
