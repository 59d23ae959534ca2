// The short names that flags, metrics and messages use for the API's enums. Thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/str_join.h"
#include "acceld/v1/device.pb.h"
#include "google/protobuf/descriptor.h"

namespace acceld {
namespace names_internal {
std::string Name(const google::protobuf::EnumDescriptor& type, int value);
std::optional<int> Parse(const google::protobuf::EnumDescriptor& type, std::string_view name);
}  // namespace names_internal

// BACKEND_KIND_LEVEL_ZERO is "level_zero". A value that this build does not know is its number.
template <typename Enum>
std::string NameOf(Enum value) {
  return names_internal::Name(*google::protobuf::GetEnumDescriptor<Enum>(), value);
}

// The inverse of NameOf, in either case. "unspecified" is no name.
template <typename Enum>
std::optional<Enum> ParseName(std::string_view name) {
  const auto value = names_internal::Parse(*google::protobuf::GetEnumDescriptor<Enum>(), name);
  return value ? std::optional(static_cast<Enum>(*value)) : std::nullopt;
}

// The names in a repeated enum field, with commas.
template <typename Enum, typename Values>
std::string JoinNames(const Values& values) {
  return absl::StrJoin(values, ", ", [](std::string* out, int value) {
    out->append(NameOf(static_cast<Enum>(value)));
  });
}

// Bytes in one number; 0 for an unspecified format.
uint32_t SizeOf(v1::NumberFormat format);
inline bool IsFloat(v1::NumberFormat format) {
  return format >= v1::NUMBER_FORMAT_F16 && format <= v1::NUMBER_FORMAT_F64;
}
inline bool IsSignedInteger(v1::NumberFormat format) {
  return format == v1::NUMBER_FORMAT_I8 || format == v1::NUMBER_FORMAT_I16 ||
         format == v1::NUMBER_FORMAT_I32 || format == v1::NUMBER_FORMAT_I64;
}

// 16 bytes as 8-4-4-4-12 hexadecimal digits.
std::string FormatUuid(const void* bytes);

}  // namespace acceld
