#include "client/cli/run_arguments.h"

#include <bit>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/bytes.h"
#include "base/errors.h"
#include "base/names.h"
#include "base/status_macros.h"

namespace acceld::cli {
namespace {

constexpr size_t kMaxRank = 32;

absl::StatusOr<std::vector<uint64_t>> ParseExtents(std::string_view text) {
  std::vector<uint64_t> extents;
  for (const std::string_view part : absl::StrSplit(text, absl::ByAnyChar("x,"))) {
    if (!absl::SimpleAtoi(part, &extents.emplace_back()) || extents.size() > kMaxRank) {
      return InvalidArgument("\"", text, "\" is not a shape such as 256 or 16x16");
    }
  }
  return extents;
}

// Removes ":last" from the end of `text`, so that a file name before it may hold colons.
std::string_view TakeLastField(std::string_view& text) {
  const size_t colon = text.rfind(':');
  const std::string_view field = text.substr(colon + 1);
  text = text.substr(0, colon == std::string_view::npos ? 0 : colon);
  return field;
}

absl::StatusOr<RunArgument> ParseZeroed(std::string_view text, bool saved) {
  const std::string_view shape_text = TakeLastField(text);
  const auto format = ParseName<v1::NumberFormat>(TakeLastField(text));
  if (!format || text.empty() == saved) {
    return InvalidArgument("write it as ", saved ? "out:FILE" : "zeros", ":TYPE:SHAPE");
  }
  ASSIGN_OR_RETURN(const auto shape, ParseExtents(shape_text));
  BufferArgument buffer{.size = SizeOf(*format), .output_path = std::string(text)};
  for (const uint64_t extent : shape) {
    if (__builtin_mul_overflow(buffer.size, extent, &buffer.size))
      return InvalidArgument("it is too large");
  }
  if (IsNpy(text)) {
    ASSIGN_OR_RETURN(buffer.output_header, NpyHeader(*format, shape));
  }
  return buffer;
}

absl::StatusOr<RunArgument> ParseInput(const std::string& path, const std::string& output_path) {
  BufferArgument buffer{.output_path = output_path};
  ASSIGN_OR_RETURN(buffer.input, ReadArrayFile(path));
  buffer.size = buffer.input.data().size();
  if (IsNpy(output_path)) {
    buffer.output_header = buffer.input.contents.substr(0, buffer.input.header_size);
    if (buffer.output_header.empty()) {
      ASSIGN_OR_RETURN(buffer.output_header, NpyHeader(v1::NUMBER_FORMAT_U8, {buffer.size}));
    }
  }
  return buffer;
}

// Rounds to the nearest, ties to even.
uint16_t ToBfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// Little-endian.
absl::StatusOr<std::string> EncodeNumber(v1::NumberFormat format, std::string_view text) {
  const uint32_t size = SizeOf(format);
  const uint32_t top_bit = size * 8 - 1;
  const bool hexadecimal = text.starts_with("0x");
  int64_t whole = 0;
  uint64_t natural = 0;
  double real = 0;
  if (NameOf(format).starts_with('i')) {
    if (absl::SimpleAtoi(text, &whole) && whole >> top_bit == whole >> 63) {
      return std::string(BytesOf(whole).substr(0, size));
    }
  } else if (NameOf(format).starts_with('u')) {
    if ((hexadecimal ? absl::SimpleHexAtoi(text, &natural) : absl::SimpleAtoi(text, &natural)) &&
        natural >> top_bit <= 1) {
      return std::string(BytesOf(natural).substr(0, size));
    }
  } else if (absl::SimpleAtod(text, &real)) {
    const auto single = static_cast<float>(real);
    if (format == v1::NUMBER_FORMAT_F16) return std::string(BytesOf(static_cast<_Float16>(real)));
    if (format == v1::NUMBER_FORMAT_BF16) return std::string(BytesOf(ToBfloat16(single)));
    return std::string(format == v1::NUMBER_FORMAT_F32 ? BytesOf(single) : BytesOf(real));
  }
  return InvalidArgument("\"", text, "\" is not a value of type ", NameOf(format));
}

template <typename T>
Argument Typed(std::string_view bytes) {
  return ReadAt<T>(bytes, 0).value_or(T{});
}

absl::StatusOr<RunArgument> ParseNumbers(v1::NumberFormat format, std::string_view text) {
  std::string bytes;
  for (const std::string_view number : absl::StrSplit(text, ',')) {
    ASSIGN_OR_RETURN(const std::string encoded, EncodeNumber(format, number));
    bytes += encoded;
  }
  // With its type, the daemon can tell a float that was given for an integer.
  switch (bytes.size() == SizeOf(format) ? format : v1::NUMBER_FORMAT_UNSPECIFIED) {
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

absl::StatusOr<RunArgument> Parse(std::string_view kind, const std::string& rest) {
  if (kind == "in") return ParseInput(rest, "");
  if (kind == "inout") {
    const std::pair<std::string, std::string> paths = absl::StrSplit(rest, absl::MaxSplits(':', 1));
    return ParseInput(paths.first, paths.second.empty() ? paths.first : paths.second);
  }
  if (kind == "out" || kind == "zeros") return ParseZeroed(rest, /*saved=*/kind == "out");
  if (kind == "bytes") {
    ASSIGN_OR_RETURN(const ArrayFile file, ReadArrayFile(rest));
    return Argument::Bytes(file.data());
  }
  if (const auto format = ParseName<v1::NumberFormat>(kind)) return ParseNumbers(*format, rest);
  return InvalidArgument(
      "it must begin with in:, inout:, out:, zeros:, bytes: or a type such as u32:");
}

}  // namespace

absl::StatusOr<RunArgument> ParseRunArgument(const std::string& text) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(text, absl::MaxSplits(':', 1));
  auto argument = Parse(parts.first, parts.second);
  RETURN_IF_ERROR(WithContext(argument.status(), "argument \"" + text + "\""));
  return argument;
}

absl::StatusOr<Dim> ParseDim(std::string_view text) {
  ASSIGN_OR_RETURN(auto extents, ParseExtents(text));
  if (extents.size() > 3 || std::ranges::max(extents) > UINT32_MAX) {
    return InvalidArgument("\"", text, "\" must be one to three numbers below 2^32");
  }
  extents.resize(3, 1);
  return Dim(extents[0], extents[1], extents[2]);
}

absl::StatusOr<absl::Duration> ParseTime(const std::string& text) {
  absl::Duration time;
  if ((absl::ParseDuration(text, &time) || absl::ParseDuration(text + "s", &time)) &&
      time > absl::ZeroDuration()) {
    return time;
  }
  return InvalidArgument("\"", text, "\" is not a duration such as 30s");
}

absl::Status CheckWritable(const std::string& path) {
  const std::filesystem::path folder = std::filesystem::absolute(path).parent_path();
  if (access(path.c_str(), W_OK) == 0 || access(folder.c_str(), W_OK) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot write " + path);
}

}  // namespace acceld::cli
