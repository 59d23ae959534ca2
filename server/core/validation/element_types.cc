#include "server/core/validation/element_types.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "absl/numeric/int128.h"
#include "absl/strings/str_cat.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/bytes.h"

namespace acceld::core {
namespace {

// What a buffer holds, and what a kernel that has no such type declares in its place, or the other
// way round.
constexpr auto kStandIns = std::to_array<std::pair<v1::NumberFormat, v1::NumberFormat>>({
    {v1::NUMBER_FORMAT_U16, v1::NUMBER_FORMAT_F16},
    {v1::NUMBER_FORMAT_U16, v1::NUMBER_FORMAT_BF16},
    {v1::NUMBER_FORMAT_I16, v1::NUMBER_FORMAT_F16},
    {v1::NUMBER_FORMAT_I16, v1::NUMBER_FORMAT_BF16},
    {v1::NUMBER_FORMAT_F16, v1::NUMBER_FORMAT_U16},
    {v1::NUMBER_FORMAT_BF16, v1::NUMBER_FORMAT_U16},
    {v1::NUMBER_FORMAT_BOOL, v1::NUMBER_FORMAT_I8},
    {v1::NUMBER_FORMAT_I8, v1::NUMBER_FORMAT_BOOL},
    {v1::NUMBER_FORMAT_U8, v1::NUMBER_FORMAT_BOOL},
    // Most shaders can reach bytes only as words.
    {v1::NUMBER_FORMAT_U8, v1::NUMBER_FORMAT_U32},
});

absl::int128 IntegerOf(std::string_view value, v1::NumberFormat format) {
  switch (format) {
    case v1::NUMBER_FORMAT_I32:
      return ReadAt<int32_t>(value, 0).value_or(0);
    case v1::NUMBER_FORMAT_U32:
      return ReadAt<uint32_t>(value, 0).value_or(0);
    case v1::NUMBER_FORMAT_I64:
      return ReadAt<int64_t>(value, 0).value_or(0);
    default:
      return ReadAt<uint64_t>(value, 0).value_or(0);
  }
}

}  // namespace

absl::Status CheckElements(v1::NumberFormat given, v1::NumberFormat declared,
                           std::string_view name) {
  if (given == v1::NUMBER_FORMAT_UNSPECIFIED || given == declared ||
      declared == v1::NUMBER_FORMAT_UNSPECIFIED || declared == v1::NUMBER_FORMAT_U8 ||
      std::ranges::count(kStandIns, std::pair(given, declared)) > 0) {
    return absl::OkStatus();
  }
  return InvalidArgument("it holds ", NameOf(given), ", but ",
                         name.empty() ? "the parameter" : absl::StrCat("\"", name, "\""), " takes ",
                         NameOf(declared), "; convert it to ", NameOf(declared),
                         ", or pass it as plain bytes to reinterpret them");
}

std::string ConvertScalar(std::string_view value, v1::NumberFormat given,
                          v1::NumberFormat declared) {
  if (given == declared) return std::string(value);
  const uint32_t size = SizeOf(declared);
  if (IsFloat(given) || IsFloat(declared) || size == 0) return {};
  const absl::int128 number = IntegerOf(value, given);
  const int bits = declared == v1::NUMBER_FORMAT_BOOL ? 1 : static_cast<int>(8 * size);
  const absl::int128 least = IsSignedInteger(declared) ? -(absl::int128(1) << (bits - 1)) : 0;
  if (number < least || number >= least + (absl::int128(1) << bits)) return {};
  return std::string(BytesOf(absl::Int128Low64(number)).substr(0, size));
}

bool MayHoldAddresses(v1::NumberFormat format) {
  return format == v1::NUMBER_FORMAT_UNSPECIFIED || format == v1::NUMBER_FORMAT_U64 ||
         format == v1::NUMBER_FORMAT_I64;
}

}  // namespace acceld::core
