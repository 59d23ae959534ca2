#include "client/cli/array_file.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/bytes.h"
#include "base/errors.h"
#include "base/file.h"
#include "base/names.h"
#include "base/status_macros.h"

namespace acceld::cli {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kLengthOffset = kMagic.size() + 2;
constexpr size_t kDataAlignment = 64;

// What follows `key` in the header, which is a Python dict.
std::string_view ValueOf(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.rfind(absl::StrCat("'", key, "'")));
  return colon == std::string_view::npos
             ? ""
             : absl::StripLeadingAsciiWhitespace(header.substr(colon + 1));
}

absl::StatusOr<std::vector<uint64_t>> ParseShape(std::string_view text) {
  if (!absl::ConsumePrefix(&text, "(")) return InvalidArgument("its header has no shape");
  std::vector<uint64_t> shape;
  for (const std::string_view extent :
       absl::StrSplit(text.substr(0, text.find(')')), ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(extent, &shape.emplace_back()))
      return InvalidArgument("its shape is malformed");
  }
  return shape;
}

// 0 for records, whose size is not worth working out: the kernel's own struct says it.
absl::StatusOr<uint64_t> ItemSize(std::string_view descr) {
  if (descr.starts_with('['))
    descr = descr.substr(0, descr.find("'fortran_order'"));
  else
    descr = descr.substr(0, descr.find('\'', 1));
  if (absl::StrContains(descr, "'>"))
    return InvalidArgument("it is big-endian; save it with a native dtype");
  if (absl::StrContains(descr, "'|O")) return InvalidArgument("it holds Python objects");
  if (descr.starts_with('[')) return 0;
  constexpr size_t kSizeOffset = std::string_view("'<f").size();
  uint64_t size = 0;
  if (descr.size() <= kSizeOffset || !absl::StrContains("biufcV", descr[kSizeOffset - 1]) ||
      !absl::SimpleAtoi(descr.substr(kSizeOffset), &size) || size == 0) {
    return InvalidArgument("its dtype ", descr, "' is not a number");
  }
  return size;
}

}  // namespace

bool IsNpy(std::string_view path) { return absl::EndsWithIgnoreCase(path, ".npy"); }

absl::StatusOr<size_t> CheckNpy(std::string_view contents) {
  if (!contents.starts_with(kMagic)) return InvalidArgument("it is not an .npy file");
  const bool short_length = ReadAt<uint8_t>(contents, kMagic.size()) == 1;
  const size_t start = kLengthOffset + (short_length ? sizeof(uint16_t) : sizeof(uint32_t));
  const uint64_t length = short_length ? ReadAt<uint16_t>(contents, kLengthOffset).value_or(0)
                                       : ReadAt<uint32_t>(contents, kLengthOffset).value_or(0);
  if (!RangeFits(start, length, contents.size())) return InvalidArgument("its header is truncated");
  const std::string_view header = contents.substr(start, length);
  ASSIGN_OR_RETURN(const auto shape, ParseShape(ValueOf(header, "shape")));
  ASSIGN_OR_RETURN(const uint64_t item_size, ItemSize(ValueOf(header, "descr")));
  if (ValueOf(header, "fortran_order").starts_with("True") &&
      std::ranges::count_if(shape, [](uint64_t extent) { return extent > 1; }) > 1) {
    return InvalidArgument("it is in Fortran order; save numpy.ascontiguousarray of it");
  }
  uint64_t expected = item_size;
  for (const uint64_t extent : shape) {
    if (__builtin_mul_overflow(expected, extent, &expected))
      return InvalidArgument("its shape is too large");
  }
  const uint64_t present = contents.size() - start - length;
  if (item_size != 0 && present != expected) {
    return InvalidArgument("its header promises ", expected, " bytes, but it has ", present);
  }
  return start + length;
}

absl::StatusOr<ArrayFile> ReadArrayFile(const std::string& path) {
  ArrayFile file;
  ASSIGN_OR_RETURN(file.contents, ReadFile(path));
  if (!IsNpy(path)) return file;
  const auto header_size = CheckNpy(file.contents);
  RETURN_IF_ERROR(WithContext(header_size.status(), path));
  file.header_size = *header_size;
  return file;
}

absl::StatusOr<std::string> NpyHeader(v1::NumberFormat format, const std::vector<uint64_t>& shape) {
  if (format == v1::NUMBER_FORMAT_BF16)
    return InvalidArgument("NumPy has no bf16; use u16 or a raw file");
  std::string dict =
      absl::StrCat("{'descr': '", SizeOf(format) == 1 ? "|" : "<", NameOf(format).substr(0, 1),
                   SizeOf(format), "', 'fortran_order': False, 'shape': (",
                   absl::StrJoin(shape, ", "), shape.size() == 1 ? ",)" : ")", ", }");
  const size_t start = kLengthOffset + sizeof(uint16_t);
  dict.resize(RoundUp(start + dict.size() + 1, kDataAlignment) - start, ' ');
  dict.back() = '\n';
  return absl::StrCat(kMagic, std::string_view("\1\0", 2),
                      BytesOf(static_cast<uint16_t>(dict.size())), dict);
}

}  // namespace acceld::cli
