// FEATURE_VIDEO. The rules of backend.h hold, and command.proto explains the steps.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/video.pb.h"
#include "backends/backend.h"

namespace acceld::backend {

struct VideoPacket {
  bool key = false;
  std::string data;
};

// An encoder or a decoder, which gets only the steps of its kind. Each reads or writes its image as
// a command on `queue` would. Those that receive return once their outcome is known.
class Codec : public Buffer {
 public:
  virtual absl::Status SendPacket(uint64_t number, bool key, std::string_view data) const = 0;
  virtual absl::Status ReceiveFrame(Queue& queue, uint64_t number, const Buffer& image) const = 0;
  virtual absl::Status SendFrame(Queue& queue, uint64_t number, bool key,
                                 const Buffer& image) const = 0;
  virtual absl::StatusOr<VideoPacket> ReceivePacket(uint64_t number) const = 0;
  virtual absl::Status Flush() const = 0;

 protected:
  Codec() : Buffer({}) {}
};

// Of a Device.
class VideoSupport {
 public:
  virtual ~VideoSupport() = default;
  // `description` has every default filled in.
  virtual absl::StatusOr<std::unique_ptr<Codec>> CreateCodec(
      const v1::CodecDescription& description) = 0;
};

}  // namespace acceld::backend
