#include "tests/drivers/cuda/ptx/texturing.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "tests/drivers/cuda/arrays.h"
#include "tests/drivers/cuda/ptx/arithmetic.h"
#include "tests/drivers/cuda/ptx/words.h"

namespace acceld::test::cuda::ptx {
namespace {

using Colour = std::array<double, 4>;
using Position = std::array<int64_t, 3>;

class Opcode {
 public:
  explicit Opcode(std::string_view name) : words_(absl::StrSplit(name, '.')) {}

  bool Has(std::string_view word) const { return std::ranges::count(words_, word) > 0; }
  std::string_view FromEnd(int back) const { return words_.end()[-back]; }
  // How many operands its coordinates take.
  size_t coordinates() const { return Has("2d") ? 2 : 4; }

 private:
  std::vector<std::string_view> words_;
};

double AsFloat(uint64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }
int64_t AsInteger(uint64_t bits) { return static_cast<int32_t>(bits); }

double ReadChannel(const CUarray_st& array, const char* bytes, bool as_integer) {
  uint64_t bits = 0;
  std::memcpy(&bits, bytes, array.channel_bytes());
  const auto width = static_cast<uint8_t>(8 * array.channel_bytes());
  const CUarray_format format = array.shape.Format;
  if (format == CU_AD_FORMAT_HALF || format == CU_AD_FORMAT_FLOAT)
    return ToDouble(bits, {Type::kFloat, width});
  const bool is_signed = format >= CU_AD_FORMAT_SIGNED_INT8;
  const auto value = static_cast<double>(
      static_cast<int64_t>(Extend(bits, {is_signed ? Type::kSigned : Type::kUnsigned, width})));
  if (as_integer || width == 32) return value;
  return std::max(value / (std::ldexp(1, is_signed ? width - 1 : width) - 1), -1.0);
}

Colour Fetch(const CUarray_st& array, const CUDA_TEXTURE_DESC& texture, const Position& at) {
  for (size_t axis = 0; axis < at.size(); ++axis) {
    if (at[axis] < 0 || std::cmp_greater_equal(at[axis], array.size()[axis])) return {};
  }
  Colour colour = {0, 0, 0, 1};
  const char* texel = array.Row(at[1], at[2]) + at[0] * array.texel_bytes();
  for (size_t channel = 0; channel < array.shape.NumChannels; ++channel) {
    double& value = colour[channel];
    value = ReadChannel(array, texel + channel * array.channel_bytes(),
                        (texture.flags & CU_TRSF_READ_AS_INTEGER) != 0);
    if ((texture.flags & CU_TRSF_SRGB) != 0 && channel < 3)
      value = value <= 0.04045 ? value / 12.92 : std::pow((value + 0.055) / 1.055, 2.4);
  }
  return colour;
}

int64_t Wrap(int64_t index, int64_t length, CUaddress_mode mode) {
  if (mode == CU_TR_ADDRESS_MODE_BORDER) return index;
  if (mode == CU_TR_ADDRESS_MODE_CLAMP) return std::clamp<int64_t>(index, 0, length - 1);
  const int64_t phase = (index % (2 * length) + 2 * length) % (2 * length);
  if (phase < length) return phase;
  return mode == CU_TR_ADDRESS_MODE_WRAP ? phase - length : 2 * length - 1 - phase;
}

struct Point {
  std::array<double, 3> along{};
  size_t axes = 2;
  int64_t layer = 0;
};

Point OnCube(double x, double y, double z, int64_t cube) {
  const double longest = std::max({std::abs(x), std::abs(y), std::abs(z)});
  const auto on = [&](int64_t face, double s, double t) {
    return Point{{(s / longest + 1) / 2, (t / longest + 1) / 2}, 2, 6 * cube + face};
  };
  if (std::abs(z) == longest) return z > 0 ? on(4, x, -y) : on(5, -x, -y);
  if (std::abs(y) == longest) return y > 0 ? on(2, x, z) : on(3, x, -z);
  return x > 0 ? on(0, -z, -y) : on(1, z, -y);
}

Point PointOf(const Opcode& opcode, std::span<const uint64_t> given, double (*read)(uint64_t)) {
  if (opcode.Has("2d")) return {{read(given[0]), read(given[1])}};
  if (opcode.Has("3d")) return {{read(given[0]), read(given[1]), read(given[2])}, 3};
  if (opcode.Has("a2d")) return {{read(given[1]), read(given[2])}, 2, AsInteger(given[0])};
  if (opcode.Has("cube")) return OnCube(read(given[0]), read(given[1]), read(given[2]), 0);
  return OnCube(read(given[1]), read(given[2]), read(given[3]), AsInteger(given[0]));
}

Colour SampleLevel(const CUarray_st& array, const CUDA_TEXTURE_DESC& texture, const Point& point) {
  const bool linear = texture.filterMode == CU_TR_FILTER_MODE_LINEAR;
  const bool is_cube = (array.shape.Flags & CUDA_ARRAY3D_CUBEMAP) != 0;
  Colour sum{};
  for (unsigned corner = 0; corner < (linear ? 1U << point.axes : 1); ++corner) {
    Position at = {0, 0,
                   std::clamp<int64_t>(point.layer, 0, static_cast<int64_t>(array.size()[2]) - 1)};
    double weight = 1;
    for (size_t axis = 0; axis < point.axes; ++axis) {
      const auto length = static_cast<int64_t>(array.size()[axis]);
      double x = point.along[axis];
      if ((texture.flags & CU_TRSF_NORMALIZED_COORDINATES) != 0) x *= static_cast<double>(length);
      if (linear) x -= 0.5;
      const unsigned upper = corner >> axis & 1;
      if (linear) weight *= upper != 0 ? x - std::floor(x) : 1 - (x - std::floor(x));
      at[axis] = Wrap(static_cast<int64_t>(std::floor(x)) + upper, length,
                      is_cube ? CU_TR_ADDRESS_MODE_CLAMP : texture.addressMode[axis]);
    }
    const Colour texel = Fetch(array, texture, at);
    for (size_t channel = 0; channel < sum.size(); ++channel)
      sum[channel] += weight * texel[channel];
  }
  return sum;
}

Colour Sample(const ImageObject& object, const Opcode& opcode, std::span<const uint64_t> given) {
  const CUDA_TEXTURE_DESC& texture = object.texture;
  const bool by_index = opcode.FromEnd(1) == "s32";
  const auto read =
      by_index ? +[](uint64_t bits) { return static_cast<double>(AsInteger(bits)); } : AsFloat;
  const Point point = PointOf(opcode, given, read);
  const double last =
      std::min<double>(texture.maxMipmapLevelClamp, static_cast<double>(object.levels.size() - 1));
  double lod = opcode.Has("level") ? std::clamp(read(given[opcode.coordinates()]), 0.0, last) : 0;
  if (texture.mipmapFilterMode == CU_TR_FILTER_MODE_POINT) lod = std::round(lod);
  const CUarray_st& finer = *object.levels[static_cast<size_t>(lod)];
  if (by_index) {
    const auto [x, y, z] = point.along;
    return Fetch(finer, texture, {std::lround(x), std::lround(y), std::lround(z) + point.layer});
  }
  Colour colour = SampleLevel(finer, texture, point);
  if (lod == std::floor(lod)) return colour;
  const Colour coarser = SampleLevel(*object.levels[static_cast<size_t>(lod) + 1], texture, point);
  for (size_t channel = 0; channel < colour.size(); ++channel)
    colour[channel] = std::lerp(colour[channel], coarser[channel], lod - std::floor(lod));
  return colour;
}

CUresult AccessSurface(const CUarray_st& array, const Opcode& opcode,
                       std::span<const uint64_t> given, std::span<uint64_t> data) {
  const size_t unit = TypeNamed(opcode.FromEnd(2)).value_or(Type()).bits / 8;
  const auto size = static_cast<int64_t>(unit * data.size());
  Position at = {AsInteger(given[0]), AsInteger(given[1])};
  if (opcode.Has("3d")) at[2] = AsInteger(given[2]);
  if (opcode.Has("a2d")) at = {AsInteger(given[1]), AsInteger(given[2]), AsInteger(given[0])};
  if (size == 0 || !opcode.Has("b")) return CUDA_ERROR_ILLEGAL_INSTRUCTION;
  if (at[0] % size != 0) return CUDA_ERROR_MISALIGNED_ADDRESS;
  const auto [width, height, depth] = std::bit_cast<Position>(array.size());
  const Position last = {width * static_cast<int64_t>(array.texel_bytes()) - size, height - 1,
                         depth - 1};
  const bool loads = opcode.Has("suld");
  if (loads) std::ranges::fill(data, 0);
  for (size_t axis = 0; axis < at.size(); ++axis) {
    if (at[axis] >= 0 && at[axis] <= last[axis]) continue;
    if (!opcode.Has("clamp")) return opcode.Has("zero") ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_ADDRESS;
    at[axis] = std::max<int64_t>(std::min(at[axis], last[axis]), 0);
  }
  char* bytes = array.Row(at[1], at[2]) + at[0];
  for (uint64_t& value : data) {
    loads ? std::memcpy(&value, bytes, unit) : std::memcpy(bytes, &value, unit);
    bytes += unit;
  }
  return CUDA_SUCCESS;
}

}  // namespace

CUresult RunImageInstruction(const Instruction& instruction, std::span<uint64_t> values) {
  const Opcode opcode(instruction.name);
  const bool stores = opcode.Has("sust");
  const std::span first = values.first(instruction.results);
  const std::span rest = values.subspan(instruction.results);
  const std::span address = stores ? first : rest;
  const ImageObject* object = FindImageObject(address[0]);
  if (object == nullptr) return CUDA_ERROR_ILLEGAL_ADDRESS;
  const CUarray_st& array = *object->levels[0];
  if (opcode.Has("txq") || opcode.Has("suq")) {
    first[0] = array.size()[opcode.Has("width") ? 0 : opcode.Has("height") ? 1 : 2];
    return CUDA_SUCCESS;
  }
  if (object->is_surface == opcode.Has("tex")) return CUDA_ERROR_ILLEGAL_ADDRESS;
  if (object->is_surface)
    return AccessSurface(array, opcode, address.subspan(1), stores ? rest : first);
  const Colour colour = Sample(*object, opcode, address.subspan(1));
  for (size_t channel = 0; channel < colour.size(); ++channel) {
    first[channel] = opcode.FromEnd(2) == "f32" ? FromDouble(colour[channel], {Type::kFloat, 32})
                                                : static_cast<int64_t>(colour[channel]);
  }
  return CUDA_SUCCESS;
}

}  // namespace acceld::test::cuda::ptx
