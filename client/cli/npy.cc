#include "client/cli/npy.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "client/cli/python_literal.h"

namespace acceld::cli {
namespace {

using Kind = PythonLiteral::Kind;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kLengthOffset = kMagic.size() + 2;
constexpr size_t kDataAlignment = 64;

absl::StatusOr<std::vector<uint64_t>> ParseShape(const PythonLiteral& tuple) {
  if (tuple.kind != Kind::kTuple) return InvalidArgument("its shape is malformed");
  std::vector<uint64_t> shape;
  for (const PythonLiteral& extent : tuple.items) {
    // Python 2 wrote 3L.
    if (!absl::SimpleAtoi(absl::StripSuffix(extent.text, "L"), &shape.emplace_back()))
      return InvalidArgument("its shape is malformed");
  }
  return shape;
}

absl::StatusOr<uint64_t> Product(uint64_t first, const std::vector<uint64_t>& others) {
  for (const uint64_t factor : others) {
    if (__builtin_mul_overflow(first, factor, &first))
      return InvalidArgument("its shape is too large");
  }
  return first;
}

// A dtype such as "<f4" or ">M8[s]".
struct Scalar {
  bool big_endian = false;
  char kind = 0;
  uint32_t size = 0;
};

absl::StatusOr<Scalar> ParseScalar(std::string_view dtype) {
  std::string_view rest = dtype.substr(0, dtype.find('['));
  Scalar scalar{.big_endian = rest.starts_with('>')};
  if (rest.find_first_of("<>|=") == 0) rest.remove_prefix(1);
  if (rest.starts_with('O'))
    return InvalidArgument("it holds Python objects; save an array of numbers");
  if (rest.empty() || !absl::StrContains("biufcmMSUV", rest[0]) ||
      !absl::SimpleAtoi(rest.substr(1), &scalar.size)) {
    return InvalidArgument("its dtype '", PrintableLine(dtype, 40), "' is unknown");
  }
  scalar.kind = rest[0];
  return scalar;
}

NpyElement ElementOf(const Scalar& scalar) {
  constexpr uint64_t kCharacterBytes = 4;
  NpyElement element{.size = scalar.size * (scalar.kind == 'U' ? kCharacterBytes : 1)};
  if (!scalar.big_endian || absl::StrContains("SV", scalar.kind)) return element;
  element.swapped_size = scalar.kind == 'c' ? scalar.size / 2 : scalar.size;
  if (scalar.kind == 'U') element.swapped_size = kCharacterBytes;
  return element;
}

v1::NumberFormat FormatOf(const Scalar& scalar) {
  if (scalar.kind == 'b' && scalar.size == 1) return v1::NUMBER_FORMAT_BOOL;
  const std::string name =
      scalar.kind == 'c' ? absl::StrCat("f", uint64_t{scalar.size} * 4)
                         : absl::StrCat(std::string(1, scalar.kind), uint64_t{scalar.size} * 8);
  // "U8" is text.
  return scalar.kind == 'U'
             ? v1::NUMBER_FORMAT_UNSPECIFIED
             : ParseName<v1::NumberFormat>(name).value_or(v1::NUMBER_FORMAT_UNSPECIFIED);
}

// A record is a list of (name, dtype) or (name, dtype, shape).
absl::StatusOr<NpyElement> ParseElement(const PythonLiteral& descr) {
  if (descr.kind == Kind::kString) {
    ASSIGN_OR_RETURN(const Scalar scalar, ParseScalar(descr.text));
    return ElementOf(scalar);
  }
  if (descr.kind != Kind::kList) return InvalidArgument("its dtype is malformed");
  NpyElement record;
  for (const PythonLiteral& item : descr.items) {
    if (item.items.size() < 2) return InvalidArgument("its dtype is malformed");
    ASSIGN_OR_RETURN(NpyElement field, ParseElement(item.items[1]));
    if (item.items.size() > 2) {
      ASSIGN_OR_RETURN(const auto shape, ParseShape(item.items[2]));
      ASSIGN_OR_RETURN(field.count, Product(1, shape));
    }
    ASSIGN_OR_RETURN(const uint64_t bytes, Product(field.size, {field.count}));
    if (__builtin_add_overflow(record.size, bytes, &record.size))
      return InvalidArgument("its dtype is too large");
    if (bytes > 0) record.fields.push_back(std::move(field));
  }
  return record;
}

bool HasBigEndian(const NpyElement& element) {
  return element.swapped_size > 1 || std::ranges::any_of(element.fields, HasBigEndian);
}

// `data` is a whole number of elements.
void SwapBytes(const NpyElement& element, std::span<char> data) {
  if (const uint64_t step = element.swapped_size; step > 1) {
    for (; data.size() >= step; data = data.subspan(step)) std::ranges::reverse(data.first(step));
    return;
  }
  while (!element.fields.empty() && !data.empty()) {
    for (const NpyElement& field : element.fields) {
      SwapBytes(field, data.first(field.size * field.count));
      data = data.subspan(field.size * field.count);
    }
  }
}

// From an array of `shape` whose first axis is contiguous to one whose last axis is.
void ReverseAxes(std::vector<uint64_t> shape, uint64_t item_size, std::span<char> data) {
  std::erase(shape, 1);
  if (shape.size() < 2 || data.empty()) return;
  std::vector<uint64_t> strides = {item_size};
  for (const uint64_t extent : shape) strides.push_back(strides.back() * extent);
  const std::vector<char> source(data.begin(), data.end());
  std::vector<uint64_t> index(shape.size());
  for (uint64_t from = 0, to = 0; to < data.size(); to += item_size) {
    std::copy_n(&source[from], item_size, &data[to]);
    for (size_t axis = shape.size(); axis-- > 0;) {
      from += strides[axis];
      if (++index[axis] < shape[axis]) break;
      from -= strides[axis + 1];
      index[axis] = 0;
    }
  }
}

absl::StatusOr<std::string_view> HeaderText(std::string_view contents) {
  if (!BeginsAsNpy(contents)) return InvalidArgument("it is not an .npy file");
  const uint8_t version = ReadAt<uint8_t>(contents, kMagic.size()).value_or(1);
  if (version < 1 || version > 3)
    return InvalidArgument("it is of version ", version, " of the .npy format; 1 to 3 are known");
  const size_t start = kLengthOffset + (version == 1 ? sizeof(uint16_t) : sizeof(uint32_t));
  const uint64_t length = version == 1 ? ReadAt<uint16_t>(contents, kLengthOffset).value_or(0)
                                       : ReadAt<uint32_t>(contents, kLengthOffset).value_or(0);
  if (!RangeFits(start, length, contents.size())) return InvalidArgument("its header is truncated");
  return contents.substr(start, length);
}

}  // namespace

bool BeginsAsNpy(std::string_view contents) { return contents.starts_with(kMagic); }

absl::StatusOr<NpyLayout> NpyLayout::Parse(std::string_view contents) {
  ASSIGN_OR_RETURN(const std::string_view text, HeaderText(contents));
  const PythonLiteral header = PythonLiteral::Parse(text).value_or(PythonLiteral());
  const PythonLiteral* descr = header.Find("descr");
  const PythonLiteral* order = header.Find("fortran_order");
  const PythonLiteral* shape = header.Find("shape");
  if (descr == nullptr || shape == nullptr || order == nullptr ||
      (order->text != "True" && order->text != "False")) {
    return InvalidArgument("its header is malformed");
  }
  NpyLayout layout{.header_size = static_cast<size_t>(text.end() - contents.begin()),
                   .dtype = std::string(descr->text),
                   .fortran_order = order->text == "True"};
  ASSIGN_OR_RETURN(layout.element, ParseElement(*descr));
  ASSIGN_OR_RETURN(layout.shape, ParseShape(*shape));
  if (descr->kind == Kind::kString) {
    ASSIGN_OR_RETURN(const Scalar scalar, ParseScalar(descr->text));
    layout.format = FormatOf(scalar);
  }
  ASSIGN_OR_RETURN(const uint64_t expected, Product(layout.element.size, layout.shape));
  const uint64_t present = contents.size() - layout.header_size;
  if (present == expected) return layout;
  return InvalidArgument("its header promises ", expected, " bytes, but it has ", present);
}

void NpyLayout::ToKernelOrder(std::span<char> data) const {
  if (HasBigEndian(element)) SwapBytes(element, data);
  if (fortran_order) ReverseAxes(shape, element.size, data);
}

void NpyLayout::ToFileOrder(std::span<char> data) const {
  if (HasBigEndian(element)) SwapBytes(element, data);
  if (fortran_order) ReverseAxes({shape.rbegin(), shape.rend()}, element.size, data);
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
