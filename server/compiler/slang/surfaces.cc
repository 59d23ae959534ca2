#include "server/compiler/slang/surfaces.h"

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "acceld/v1/device.pb.h"
#include "base/api/images.h"
#include "base/api/names.h"

namespace acceld::compile::slang {
namespace {

// $0 is what the surface holds, $1 its channels, $2 one of those as stored, and $3 one as seen. $4
// makes `stored` of `seen`, and $5 the reverse. For a load, Slang has multiplied x already.
constexpr std::string_view kConversions = R"(
template <typename T> __device__ $0 acceld_pack(T value) {
  $2 channels[$1] = {};
  for (int i = 0; i < $1 && i < sizeof(T) / 4; ++i) {
    $3 seen = ((const $3*)&value)[i]; $2 stored; $4; channels[i] = stored;
  }
  $0 texel; memcpy(&texel, channels, sizeof(texel)); return texel;
}
template <typename T> __device__ T acceld_unpack($0 texel) {
  $2 channels[$1]; memcpy(channels, &texel, sizeof(texel));
  $3 all[4] = {0, 0, 0, 1};
  for (int i = 0; i < $1; ++i) { $2 stored = channels[i]; $3 seen; $5; all[i] = seen; }
  T value; memcpy(&value, all, sizeof(T)); return value;
}
#define ACCELD_SURFACE(kind) \
  template <typename T, typename... Rest> \
  __device__ void kind##write_acceld(T value, cudaSurfaceObject_t surface, int x, Rest... rest) { \
    kind##write(acceld_pack(value), surface, x * (int)sizeof($0), rest...); \
  } \
  template <typename T, typename... Rest> \
  __device__ T kind##read_acceld(cudaSurfaceObject_t surface, Rest... rest) { \
    return acceld_unpack<T>(kind##read<$0>(surface, rest...)); \
  }
ACCELD_SURFACE(surf2D)
ACCELD_SURFACE(surf2DLayered)
ACCELD_SURFACE(surf3D)
)";

std::string ConversionsFor(const TexelFormat& texel) {
  constexpr std::array kHeld = {"unsigned char", "unsigned short", "unsigned int", "uint2",
                                "uint4"};
  constexpr std::array kSizes = {"char", "short", "int"};
  const bool is_signed = IsSignedInteger(texel.number);
  const char* sign = is_signed ? "signed " : "unsigned ";
  const uint32_t bytes = SizeOf(texel.number);
  std::string stored = absl::StrCat(sign, kSizes[std::countr_zero(bytes)]);
  std::string pack = "stored = seen";
  std::string unpack = "seen = stored";
  if (texel.number == v1::NUMBER_FORMAT_F32) {
    stored = "float";
  } else if (texel.number == v1::NUMBER_FORMAT_F16) {
    pack = R"(asm("cvt.rn.f16.f32 %0, %1;" : "=h"(stored) : "f"(seen)))";
    unpack = R"(asm("cvt.f32.f16 %0, %1;" : "=f"(seen) : "h"(stored)))";
  } else if (texel.normalized) {
    const uint32_t most = (1U << (8 * bytes - (is_signed ? 1 : 0))) - 1;
    pack =
        absl::Substitute("stored = seen == seen ? rintf(fminf(fmaxf(seen, $0), 1.f) * $1.f) : 0.f",
                         is_signed ? "-1.f" : "0.f", most);
    unpack = absl::Substitute("seen = fmaxf(stored / $0.f, -1.f)", most);
  }
  const std::string seen =
      texel.seen_as() == v1::ImageSlot::CHANNEL_FLOAT ? "float" : absl::StrCat(sign, "int");
  return absl::Substitute(kConversions, kHeld[std::countr_zero(texel.bytes())], texel.channels,
                          stored, seen, pack, unpack);
}

}  // namespace

void ConvertSurfaces(v1::ImageFormat format, std::string& code) {
  constexpr std::string_view kSuffix = "_convert<";
  for (size_t at = 0; (at = code.find(kSuffix, at)) != std::string::npos; ++at) {
    // In a call, and not in the prelude's definitions, Slang has each argument in brackets.
    const size_t open = code.find('(', at);
    if (open != std::string::npos && code[open + 1] == '(')
      code.replace(at, kSuffix.size(), "_acceld<");
  }
  code.insert(0, ConversionsFor(TexelOf(format)));
}

}  // namespace acceld::compile::slang
