// The numbers of the protocol between a worker and an agent, which docs/agent-protocol.md
// describes. The Metal agent includes it too, so it needs only the standard library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace acceld::agent {

// The WebSocket's subprotocol. Its number rises with any change.
inline constexpr std::string_view kProtocol = "acceld-agent-1";
inline constexpr size_t kMaxMessageBytes = size_t{16} << 20;

enum class Request : uint8_t {
  kCreateBuffer = 1,
  kCreateImage = 2,
  kCompile = 3,
  kCreateKernel = 4,
  kDestroy = 5,
  kWrite = 6,
  kRead = 7,
  kCopy = 8,
  kClear = 9,
  kLaunch = 10,
  kWriteTexels = 11,
  kCopyTexels = 12,
  kSignal = 13,
  kCreateCodec = 14,
  kSendPacket = 15,
  kReceiveFrame = 16,
  kSendFrame = 17,
  kReceivePacket = 18,
  kFlush = 19,
};

enum class Outcome : uint8_t {
  kDone = 0,
  kNoMemory = 1,
  kInvalid = 2,
  kUnsupported = 3,
  kLost = 4,
};

// What a kernel takes at one of its bindings.
enum class Slot : uint8_t {
  // A launch gives three fields for each of these.
  kUniform = 0,
  kReadOnly = 1,
  kStorage = 2,
  kSampled = 3,
  kReadImage = 4,
  kWrittenImage = 5,
  kStorageImage = 6,
  kSampler = 7,
  // A part of the launch's parameters.
  kValue = 8,
  // The launch's dynamic workgroup memory.
  kShared = 9,
};

}  // namespace acceld::agent
