#include "base/api/names.h"

#include <cstddef>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace acceld {
namespace names_internal {

std::string Name(const google::protobuf::EnumDescriptor& type, int value) {
  const auto* entry = type.FindValueByNumber(value);
  if (entry == nullptr) return absl::StrCat(value);
  const std::string_view prefix = absl::StripSuffix(type.value(0)->name(), "UNSPECIFIED");
  return absl::AsciiStrToLower(absl::StripPrefix(entry->name(), prefix));
}

std::optional<int> Parse(const google::protobuf::EnumDescriptor& type, std::string_view name) {
  for (int i = 1; i < type.value_count(); ++i) {
    const int value = type.value(i)->number();
    if (absl::EqualsIgnoreCase(Name(type, value), name)) return value;
  }
  return std::nullopt;
}

}  // namespace names_internal

uint32_t SizeOf(v1::NumberFormat format) {
  switch (format) {
    case v1::NUMBER_FORMAT_BOOL:
    case v1::NUMBER_FORMAT_I8:
    case v1::NUMBER_FORMAT_U8:
      return 1;
    case v1::NUMBER_FORMAT_I16:
    case v1::NUMBER_FORMAT_U16:
    case v1::NUMBER_FORMAT_F16:
    case v1::NUMBER_FORMAT_BF16:
      return 2;
    case v1::NUMBER_FORMAT_I32:
    case v1::NUMBER_FORMAT_U32:
    case v1::NUMBER_FORMAT_F32:
      return 4;
    case v1::NUMBER_FORMAT_I64:
    case v1::NUMBER_FORMAT_U64:
    case v1::NUMBER_FORMAT_F64:
      return 8;
    default:
      return 0;
  }
}

std::string FormatUuid(const void* bytes) {
  std::string text = absl::BytesToHexString({static_cast<const char*>(bytes), 16});
  for (const size_t position : {20, 16, 12, 8}) text.insert(position, "-");
  return text;
}

}  // namespace acceld
