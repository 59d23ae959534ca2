#include "server/protocol/control.h"

#include <array>
#include <span>
#include <string>
#include <utility>

#include "base/ipc/shared_memory.h"
#include "base/ipc/socket.h"
#include "base/status_macros.h"

namespace acceld::worker {

absl::Status SendControl(int socket, const google::protobuf::MessageLite& message, int attachment) {
  ASSIGN_OR_RETURN(const Fd file, SealedFile("acceld-control", message.SerializeAsString()));
  const std::array descriptors = {file.get(), attachment};
  return SendPacket(socket, "m", std::span(descriptors).first(attachment < 0 ? 1 : 2));
}

absl::Status ReceiveControl(int socket, google::protobuf::MessageLite& message, size_t max_size,
                            Fd* attachment) {
  ASSIGN_OR_RETURN(Packet packet, ReceivePacket(socket));
  if (packet.descriptors.empty()) return absl::DataLossError("a control packet has no message");
  ASSIGN_OR_RETURN(const std::string bytes, ReadSealedFile(packet.descriptors[0].get(), max_size));
  if (!message.ParseFromString(bytes)) return absl::DataLossError("a control message is malformed");
  if (attachment != nullptr && packet.descriptors.size() > 1)
    *attachment = std::move(packet.descriptors[1]);
  return absl::OkStatus();
}

absl::Status SendReply(int socket, ControlReply reply) {
  if (reply.binary().empty()) return SendControl(socket, reply);
  ASSIGN_OR_RETURN(const Fd binary, SealedFile("acceld-binary", reply.binary()));
  reply.clear_binary();
  return SendControl(socket, reply, binary.get());
}

absl::Status ReceiveReply(int socket, ControlReply& reply, size_t max_size) {
  Fd binary;
  RETURN_IF_ERROR(ReceiveControl(socket, reply, max_size, &binary));
  if (binary.valid()) {
    ASSIGN_OR_RETURN(*reply.mutable_binary(), ReadSealedFile(binary.get(), kMaxCachedBinaryBytes));
  }
  return absl::OkStatus();
}

}  // namespace acceld::worker
