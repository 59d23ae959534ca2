#include "server/core/validation/codecs.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "absl/strings/ascii.h"
#include "base/api/errors.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/core/validation/arguments.h"

namespace acceld::core {
namespace {

constexpr uint32_t kDefaultCodecFrames = 20;
constexpr uint32_t kMaxCodecFrames = 64;
constexpr double kDefaultFrameRate = 30;

bool IsKnownCodec(std::string_view name) {
  constexpr auto kNames = std::to_array<std::string_view>({"h264", "vp8", "vp9", "av1"});
  constexpr auto kPrefixes = std::to_array<std::string_view>({"avc1.", "avc3.", "vp09.", "av01."});
  const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '.'; };
  return std::ranges::count(kNames, name) > 0 ||
         (std::ranges::count(kPrefixes, name.substr(0, kPrefixes[0].size())) > 0 &&
          name.size() <= 64 && std::ranges::all_of(name, is_plain));
}

}  // namespace

absl::StatusOr<v1::CodecDescription> CheckCodec(v1::CodecDescription codec,
                                                const v1::Device& device) {
  RETURN_IF_ERROR(CheckFeature(device, v1::FEATURE_VIDEO));
  if (!IsKnownCodec(codec.codec())) {
    return Unsupported("there is no codec \"", PrintableLine(codec.codec(), 64),
                       "\"; the codecs are h264, vp8, vp9 and av1");
  }
  const uint32_t most = device.limits().max_image_2d();
  if (std::min(codec.width(), codec.height()) == 0 ||
      std::max(codec.width(), codec.height()) > most) {
    return InvalidArgument("the frames have ", codec.width(), "x", codec.height(),
                           " pixels; each side must have 1 to ", most);
  }
  if (codec.max_frames() == 0) codec.set_max_frames(kDefaultCodecFrames);
  if (codec.max_frames() > kMaxCodecFrames)
    return InvalidArgument("max_frames is ", codec.max_frames(), "; the limit is ",
                           kMaxCodecFrames);
  if (codec.extradata().size() > 64 * kKiB)
    return InvalidArgument("the extradata has ", codec.extradata().size(),
                           " bytes; the limit is 64 KiB");
  if (!v1::CodecDescription::Matrix_IsValid(codec.matrix()))
    return InvalidArgument("there is no matrix ", codec.matrix());
  if (codec.frame_rate() == 0) codec.set_frame_rate(kDefaultFrameRate);
  const bool is_sensible = codec.frame_rate() >= 0.01 && codec.frame_rate() <= 1000;
  if (!is_sensible)
    return InvalidArgument("the frame rate is ", codec.frame_rate(),
                           "; it must be from 0.01 to 1000");
  if (codec.bitrate() > INT32_MAX)
    return InvalidArgument("the bitrate is ", codec.bitrate(), "; the limit is ", INT32_MAX);
  if (codec.bitrate() == 0) {
    const double bits = codec.frame_rate() * codec.width() * codec.height() / 4;
    codec.set_bitrate(static_cast<uint64_t>(std::clamp<double>(bits, 1e6, INT32_MAX)));
  }
  codec.DiscardUnknownFields();
  return codec;
}

uint64_t FootprintOf(const v1::CodecDescription& codec) {
  // Beside those in flight, a codec has up to 16 reference frames of 1.5 bytes for each pixel, and
  // converts between two more.
  constexpr uint64_t kOtherFrames = 8;
  // A decoder keeps packets, to recover the frames before a corrupt one.
  const uint64_t packets = codec.encoder() ? 0 : 16 * kMiB;
  const uint64_t frame = uint64_t{codec.width()} * codec.height() * 4;
  return RoundUp((codec.max_frames() + kOtherFrames) * frame + packets, kMiB);
}

}  // namespace acceld::core
