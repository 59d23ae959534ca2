// The steps of video decoders and encoders.
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/command.pb.h"
#include "acceld/v1/image.pb.h"
#include "acceld/v1/video.pb.h"
#include "base/api/errors.h"
#include "base/api/extent.h"
#include "base/api/images.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "server/core/model/buffer.h"
#include "server/core/validation/checks.h"
#include "server/core/validation/images.h"
#include "server/core/validation/operation_builder.h"
#include "server/core/validation/operations/operations.h"
#include "server/protocol/wire.h"

namespace acceld::core {
namespace {

using Step = wire::CodecStep::Kind;

absl::StatusOr<const Buffer*> UseCodec(uint64_t id, bool encoder, OperationBuilder& builder) {
  ASSIGN_OR_RETURN(const auto* found, builder.FindBuffer(id));
  const Buffer& buffer = **found;
  if (buffer.codec == nullptr || buffer.codec->encoder() != encoder)
    return InvalidArgument("buffer ", id, encoder ? " is no encoder" : " is no decoder");
  RETURN_IF_ERROR(CheckSameDevice("codec", id, buffer, builder.device()));
  RETURN_IF_ERROR(builder.Use(*found));
  return &buffer;
}

// Its first level.
absl::StatusOr<wire::Range> UseFrame(uint64_t id, const Buffer& codec, wire::Access::Mode mode,
                                     OperationBuilder& builder) {
  ASSIGN_OR_RETURN(const ImageShape* shape, builder.UseImage(id));
  const Extent size{codec.codec->width(), codec.codec->height(), 1};
  if (shape->kind != v1::IMAGE_KIND_2D || shape->format != v1::IMAGE_FORMAT_RGBA8 ||
      shape->size != size) {
    return InvalidArgument("the codec's frames are 2d rgba8 images of ", size[0], "x", size[1],
                           ", but it was given ", NameImage(id, *shape));
  }
  const wire::Range range{BufferId{id}, 0, shape->LevelOffset(1)};
  builder.operation().AddAccess(range, mode);
  return range;
}

absl::Status AddStep(const wire::CodecStep& step, std::string_view packet,
                     OperationBuilder& builder) {
  if (step.number > UINT32_MAX)
    return InvalidArgument("the frame's number is ", step.number, "; the limit is ", UINT32_MAX);
  absl::StrAppend(&builder.operation().body, BytesOf(step), packet);
  return absl::OkStatus();
}

absl::Status AddFlush(bool flush, const Buffer& codec, OperationBuilder& builder) {
  if (!flush) return InvalidArgument("it has none of the steps send, receive and flush");
  return AddStep({codec.id, Step::kFlush}, "", builder);
}

}  // namespace

absl::Status Check(const v1::Decode& decode, OperationBuilder& builder) {
  ASSIGN_OR_RETURN(const Buffer* codec, UseCodec(decode.decoder(), /*encoder=*/false, builder));
  if (decode.has_send()) {
    const v1::Decode::Send& send = decode.send();
    return AddStep({codec->id, Step::kSend, send.key(), send.number()}, send.data(), builder);
  }
  if (!decode.has_receive()) return AddFlush(decode.flush(), *codec, builder);
  ASSIGN_OR_RETURN(const wire::Range image, UseFrame(decode.receive().image(), *codec,
                                                     wire::Access::Mode::kOverwrite, builder));
  return AddStep({codec->id, Step::kReceive, 0, decode.receive().number(), image}, "", builder);
}

void AddOutputs(const v1::Decode& decode, OperationBuilder& builder) {
  builder.AddOutputLevel(decode.receive().image(), 0);
}

absl::Status Check(const v1::Encode& encode, OperationBuilder& builder) {
  ASSIGN_OR_RETURN(const Buffer* codec, UseCodec(encode.encoder(), /*encoder=*/true, builder));
  if (encode.has_send()) {
    const v1::Encode::Send& send = encode.send();
    ASSIGN_OR_RETURN(const wire::Range image,
                     UseFrame(send.image(), *codec, wire::Access::Mode::kRead, builder));
    return AddStep({codec->id, Step::kSend, send.key(), send.number(), image}, "", builder);
  }
  if (!encode.has_receive()) return AddFlush(encode.flush(), *codec, builder);
  const v1::Encode::Receive& receive = encode.receive();
  ASSIGN_OR_RETURN(const wire::Range range,
                   builder.Use(receive.range(), v1::BUFFER_USAGE_TRANSFER_DESTINATION));
  RETURN_IF_ERROR(CheckNotImage(***builder.FindBuffer(receive.range().buffer())));
  builder.operation().AddAccess(range, wire::Access::Mode::kOverwrite);
  return AddStep({codec->id, Step::kReceive, 0, receive.number(), range}, "", builder);
}

void AddOutputs(const v1::Encode& encode, OperationBuilder& builder) {
  builder.AddOutput(encode.receive().range());
}

}  // namespace acceld::core
