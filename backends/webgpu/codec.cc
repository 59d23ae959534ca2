#include "backends/webgpu/codec.h"

#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "backends/attached/protocol.h"
#include "backends/attached/queue.h"
#include "backends/attached/recorder.h"
#include "backends/backend.h"
#include "base/api/errors.h"
#include "base/bytes.h"
#include "base/status_macros.h"

namespace acceld::backend::webgpu {
namespace {

class BrowserCodec final : public Codec {
 public:
  explicit BrowserCodec(attached::Connection& connection) : remote_(connection) {}

  absl::Status Start(const v1::CodecDescription& codec) {
    ASSIGN_OR_RETURN(
        const attached::Answer answer,
        remote_.Create(agent::Request::kCreateCodec, codec.encoder(), codec.codec(), codec.width(),
                       codec.height(), codec.max_frames(), codec.extradata(), codec.matrix(),
                       codec.full_range(), codec.bitrate(), codec.frame_rate()));
    return answer.status();
  }

  absl::Status SendPacket(uint64_t number, bool key, std::string_view data) const override {
    return Post(agent::Request::kSendPacket, number, key, data);
  }

  absl::Status ReceiveFrame(Queue& queue, uint64_t number, const Buffer& image) const override {
    ASSIGN_OR_RETURN(const attached::Answer answer,
                     Call(agent::Request::kReceiveFrame, number, attached::IdOf(&image)));
    RETURN_IF_ERROR(answer.status());
    return attached::AgentQueue::RecorderOf(queue).Count(0);
  }

  absl::Status SendFrame(Queue& queue, uint64_t number, bool key,
                         const Buffer& image) const override {
    RETURN_IF_ERROR(Post(agent::Request::kSendFrame, number, key, attached::IdOf(&image)));
    return attached::AgentQueue::RecorderOf(queue).Count(0);
  }

  absl::StatusOr<VideoPacket> ReceivePacket(uint64_t number) const override {
    ASSIGN_OR_RETURN(attached::Answer answer, Call(agent::Request::kReceivePacket, number));
    RETURN_IF_ERROR(answer.status());
    const auto key = ReadAt<uint64_t>(answer.bytes, 0);
    if (!key) return DeviceLost("the agent has broken the protocol: a packet has no header");
    return VideoPacket{*key != 0, std::move(answer.bytes.erase(0, sizeof(uint64_t)))};
  }

  absl::Status Flush() const override { return Post(agent::Request::kFlush); }

 private:
  template <typename... Fields>
  absl::Status Post(agent::Request request, const Fields&... fields) const {
    remote_.connection().Post(request, remote_.id(), fields...);
    return absl::OkStatus();
  }

  template <typename... Fields>
  absl::StatusOr<attached::Answer> Call(agent::Request request, const Fields&... fields) const {
    attached::Connection& connection = remote_.connection();
    return connection.Call(request, connection.NewId(), remote_.id(), fields...);
  }

  attached::Remote remote_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Codec>> CreateBrowserCodec(attached::Connection& connection,
                                                          const v1::CodecDescription& description) {
  auto codec = std::make_unique<BrowserCodec>(connection);
  RETURN_IF_ERROR(codec->Start(description));
  return codec;
}

}  // namespace acceld::backend::webgpu
