#include "client/cli/numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/bytes.h"
#include "base/status_macros.h"

namespace acceld::cli {
namespace {

// Rounds to the nearest, ties to even.
uint16_t ToBfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

absl::Status NotAValue(v1::NumberFormat format, std::string_view text, std::string_view why = "") {
  return InvalidArgument("\"", text, "\" is not a value of type ", NameOf(format), why);
}

// The bytes, and the value that they have.
std::pair<std::string, double> Round(v1::NumberFormat format, double real) {
  const auto both = [](auto number) {
    return std::pair(std::string(BytesOf(number)), double(number));
  };
  if (format == v1::NUMBER_FORMAT_F64) return both(real);
  if (format == v1::NUMBER_FORMAT_F32) return both(static_cast<float>(real));
  if (format == v1::NUMBER_FORMAT_F16) return both(static_cast<_Float16>(real));
  const uint16_t bits = ToBfloat16(static_cast<float>(real));
  return {std::string(BytesOf(bits)), std::bit_cast<float>(uint32_t{bits} << 16)};
}

absl::StatusOr<std::string> EncodeFloat(v1::NumberFormat format, std::string_view text) {
  double real = 0;
  if (!absl::SimpleAtod(text, &real)) return NotAValue(format, text);
  const auto [bytes, kept] = Round(format, real);
  // The text decides, since not even a double holds every number.
  if (std::isinf(kept) && !absl::StrContainsIgnoreCase(text, "inf"))
    return NotAValue(format, text, ": it is too large");
  const std::string_view digits =
      text.substr(std::min(text.find_first_not_of(" +-0"), text.size()));
  const std::string_view significand = digits.substr(0, digits.find_first_of("eEpP"));
  if (kept == 0 && significand.find_first_of("123456789") != std::string_view::npos)
    return NotAValue(format, text, ": it is too small, and would become 0");
  if (const std::string nearest = absl::StrFormat("%.0f", std::abs(kept));
      !digits.empty() && std::ranges::all_of(digits, absl::ascii_isdigit) && digits != nearest) {
    return NotAValue(format, text,
                     absl::StrCat(": it would become ", kept < 0 ? "-" : "", nearest, "; write ",
                                  text, ".0 to round it"));
  }
  return bytes;
}

// Little-endian.
absl::StatusOr<std::string> EncodeNumber(v1::NumberFormat format, std::string_view text) {
  if (IsFloat(format)) return EncodeFloat(format, text);
  const uint32_t size = SizeOf(format);
  const uint32_t top_bit = format == v1::NUMBER_FORMAT_BOOL ? 0 : size * 8 - 1;
  int64_t whole = 0;
  uint64_t natural = 0;
  if (NameOf(format).starts_with('i')) {
    if (absl::SimpleAtoi(text, &whole) && whole >> top_bit == whole >> 63)
      return std::string(BytesOf(whole).substr(0, size));
  } else if ((text.starts_with("0x") ? absl::SimpleHexAtoi(text, &natural)
                                     : absl::SimpleAtoi(text, &natural)) &&
             natural >> top_bit <= 1) {
    return std::string(BytesOf(natural).substr(0, size));
  }
  return NotAValue(format, text);
}

template <typename T>
Argument Typed(std::string_view bytes) {
  return ReadAt<T>(bytes, 0).value_or(T{});
}

}  // namespace

absl::StatusOr<Value> Value::Parse(v1::NumberFormat format, std::string_view text) {
  Value value{.format = format};
  for (const std::string_view number : absl::StrSplit(text, ',')) {
    ASSIGN_OR_RETURN(const std::string encoded, EncodeNumber(format, number));
    value.bytes += encoded;
  }
  return value;
}

bool Value::TravelsTyped() const {
  return bytes.size() == SizeOf(format) && bytes.size() >= sizeof(uint32_t);
}

absl::Status Value::CheckReadAs(v1::NumberFormat wanted, std::string_view parameter_name) const {
  const uint32_t size = SizeOf(format);
  if (size == 0 || wanted == v1::NUMBER_FORMAT_UNSPECIFIED || wanted == format)
    return absl::OkStatus();
  // Integers of one size agree on the values that both have.
  bool agrees = size == SizeOf(wanted) && !IsFloat(format) && !IsFloat(wanted);
  const uint8_t most = wanted == v1::NUMBER_FORMAT_BOOL ? 1 : INT8_MAX;
  for (size_t top = size - 1; agrees && top < bytes.size(); top += size)
    agrees = static_cast<uint8_t>(bytes[top]) <= most;
  if (agrees) return absl::OkStatus();
  return InvalidArgument(
      "it is ", NameOf(format), ", but ",
      parameter_name.empty() ? "the parameter" : absl::StrCat("\"", parameter_name, "\""),
      " takes ", NameOf(wanted), "; write it as ", NameOf(wanted), ":VALUE");
}

Argument Value::ToArgument() const {
  switch (TravelsTyped() ? format : v1::NUMBER_FORMAT_UNSPECIFIED) {
    case v1::NUMBER_FORMAT_I32:
      return Typed<int32_t>(bytes);
    case v1::NUMBER_FORMAT_U32:
      return Typed<uint32_t>(bytes);
    case v1::NUMBER_FORMAT_I64:
      return Typed<int64_t>(bytes);
    case v1::NUMBER_FORMAT_U64:
      return Typed<uint64_t>(bytes);
    case v1::NUMBER_FORMAT_F32:
      return Typed<float>(bytes);
    case v1::NUMBER_FORMAT_F64:
      return Typed<double>(bytes);
    default:
      return Argument::Bytes(bytes);
  }
}

}  // namespace acceld::cli
