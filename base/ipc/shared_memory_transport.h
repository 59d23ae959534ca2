// What the daemon and the client library agree on about the shared-memory transport.
//
// Beside each Unix socket the daemon has a packet socket. A client connects and sends a Request,
// followed by its session's token and, after a space, any bearer token. The daemon refuses by
// hanging up, and the client then uses gRPC.
// That is also what happens between builds of different versions, and for an unknown Purpose. Any
// other change to this file or to RingChannel's layout takes a new kVersion, here and in the Python
// package.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "base/bytes.h"
#include "base/ipc/ring_channel.h"

namespace acceld::shm {

inline constexpr uint32_t kVersion = 1;
// How long the daemon waits for each packet of a request.
inline constexpr absl::Duration kGreetingTime = absl::Seconds(2);

enum class Purpose : uint32_t {  // NOLINT(performance-enum-size): leaves no padding.
  // The Answer has a RingChannel's memory, and the connection becomes its doorbell. It stands for
  // an Execute stream.
  kCommands,
  // The Answer has the memory that holds `mapping`.
  kMapping,
  // A Transfer follows in a packet of its own. In place of an Answer, the daemon sends a message in
  // each packet: a kSlot for each chunk in turn, and then kEnd, which is empty after a success.
  kTransfer,
  // A v1::NativeRequest follows in a packet of its own, and the answer is a v1::NativeResponse.
  kNative,
};

struct Request {
  uint32_t version = kVersion;
  Purpose purpose{};
  uint64_t mapping = 0;
};

// Comes with one descriptor.
struct Answer {
  uint64_t offset = 0;
};

// Followed by a v1::WriteBufferRequest without data or a hash. For a read, that has no id either.
struct Transfer {
  // As the metadata acceld-after-batch.
  uint64_t after_batch = 0;
  uint32_t writes = 0;
  uint32_t is_mapping = 0;
};
inline constexpr size_t kMaxTransferRequestBytes = 4000;

// Gives the client the use of `size` bytes at `offset` of the worker's staging memory, whose
// descriptor comes with the first. It copies the transfer's bytes from `position` on to or from
// there, and then sends `position` back, in any order. Hanging up returns all slots, and cancels
// the transfer.
struct Slot {
  uint64_t position = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
};

// The messages on the rings: a v1::Batch, a v1::Events, and last of all a v1::Error.
inline constexpr uint32_t kBatch = 1;
inline constexpr uint32_t kEvents = 2;
inline constexpr uint32_t kEnd = 3;
// Only for a transfer.
inline constexpr uint32_t kSlot = 4;
inline constexpr size_t kMaxMessageBytes = size_t{4} << 20;

// Overwrites `out` with `message`, ready for RingChannel::Send.
template <typename Message>
void Frame(uint32_t type, const Message& message, std::string& out) {
  out = BytesOf(MessageHeader{type, 0});
  message.AppendToString(&out);
  const MessageHeader header{type, static_cast<uint32_t>(out.size() - sizeof(MessageHeader))};
  out.replace(0, sizeof(header), BytesOf(header));
}

// The file of a gRPC address. Empty unless it is a Unix socket's.
inline std::string_view SocketPath(std::string_view address) {
  return absl::ConsumePrefix(&address, "unix:") ? absl::StripPrefix(address, "//") : "";
}

inline std::string TransportPath(std::string_view socket_path) {
  return absl::StrCat(socket_path, ".lane");
}

}  // namespace acceld::shm
