#include "server/worker/control.h"

#include <array>

#include "base/shared_memory.h"
#include "base/socket.h"
#include "base/status_macros.h"

namespace acceld::worker {

absl::Status SendControl(int socket, const google::protobuf::MessageLite& message) {
  ASSIGN_OR_RETURN(const Fd file, SealedFile("acceld-control", message.SerializeAsString()));
  return SendPacket(socket, "m", std::array{file.get()});
}

absl::Status ReceiveControl(int socket, google::protobuf::MessageLite& message, size_t max_size) {
  ASSIGN_OR_RETURN(const Packet packet, ReceivePacket(socket));
  if (packet.descriptors.size() != 1) return absl::DataLossError("a control packet has no message");
  ASSIGN_OR_RETURN(const std::string bytes, ReadSealedFile(packet.descriptors[0].get(), max_size));
  if (!message.ParseFromString(bytes)) return absl::DataLossError("a control message is malformed");
  return absl::OkStatus();
}

}  // namespace acceld::worker
