#include "backends/cpp_kernels/symbol_types.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "acceld/v1/device.pb.h"
#include "backends/cpp_kernels/kernel_symbols.h"
#include "base/api/names.h"

namespace acceld::backend {
namespace {

struct NamedNumber {
  std::string_view name;
  v1::NumberFormat format;
  // What the names of CUDA's vectors of it begin with.
  std::string_view vector = {};
};

constexpr auto kNamedNumbers = std::to_array<NamedNumber>({
    {"bool", v1::NUMBER_FORMAT_BOOL},
    {"signed char", v1::NUMBER_FORMAT_I8, "char"},
    {"unsigned char", v1::NUMBER_FORMAT_U8, "uchar"},
    {"short", v1::NUMBER_FORMAT_I16, "short"},
    {"unsigned short", v1::NUMBER_FORMAT_U16, "ushort"},
    {"int", v1::NUMBER_FORMAT_I32, "int"},
    {"unsigned int", v1::NUMBER_FORMAT_U32, "uint"},
    {"dim3", v1::NUMBER_FORMAT_U32},
    {"long", v1::NUMBER_FORMAT_I64, "long"},
    {"unsigned long", v1::NUMBER_FORMAT_U64, "ulong"},
    {"long long", v1::NUMBER_FORMAT_I64, "longlong"},
    {"unsigned long long", v1::NUMBER_FORMAT_U64, "ulonglong"},
    {"float", v1::NUMBER_FORMAT_F32, "float"},
    {"double", v1::NUMBER_FORMAT_F64, "double"},
    {"_Float16", v1::NUMBER_FORMAT_F16},
    {"__half", v1::NUMBER_FORMAT_F16, "__half"},
    {"__nv_bfloat16", v1::NUMBER_FORMAT_BF16, "__nv_bfloat16"},
    {"__hip_bfloat16", v1::NUMBER_FORMAT_BF16, "__hip_bfloat16"},
    {"hip_bfloat16", v1::NUMBER_FORMAT_BF16},
});

// At the commas that are outside all brackets.
std::vector<std::string_view> SplitList(std::string_view list) {
  std::vector<std::string_view> items;
  int depth = 0;
  for (size_t start = 0, i = 0; i <= list.size() && !list.empty(); ++i) {
    const char sign = i < list.size() ? list[i] : ',';
    depth += static_cast<int>(absl::StrContains("<([{", sign)) -
             static_cast<int>(absl::StrContains(">)]}", sign));
    if (sign != ',' || depth != 0) continue;
    items.push_back(absl::StripAsciiWhitespace(list.substr(start, i - start)));
    start = i + 1;
  }
  return items;
}

// Returns whether `const` was among them.
bool DropQualifiers(std::string_view& type) {
  bool is_const = false;
  for (size_t before = 0; before != type.size();) {
    before = type.size();
    is_const |= absl::ConsumeSuffix(&type, " const");
    type = absl::StripSuffix(absl::StripSuffix(type, " volatile"), " restrict");
  }
  return is_const;
}

// "float" for a vector, an array or an atomic of floats that is not one of CUDA's own vectors.
std::string_view ElementOf(std::string_view type) {
  if (const size_t vector = type.find(" __vector("); vector != type.npos && type.ends_with(')'))
    return type.substr(0, vector);
  const size_t open = type.find('<');
  if (open == type.npos || !type.ends_with('>')) return type;
  const std::string_view name = type.substr(0, open);
  const bool wraps =
      name == "HIP_vector_type" ||
      (name.starts_with("cuda::") && (name.ends_with("::atomic") || name.ends_with("::array")));
  const auto arguments = SplitList(type.substr(open + 1, type.size() - open - 2));
  return wraps && !arguments.empty() ? arguments[0] : type;
}

v1::NumberFormat FormatOfType(std::string_view type) {
  type = ElementOf(type);
  for (const auto& [name, format, vector] : kNamedNumbers) {
    std::string_view length = absl::StripSuffix(absl::StripSuffix(type, "_16a"), "_32a");
    if (type == name || (!vector.empty() && absl::ConsumePrefix(&length, vector) &&
                         length.size() == 1 && length >= "1" && length <= "4")) {
      return format;
    }
  }
  return v1::NUMBER_FORMAT_UNSPECIFIED;
}

void AddParameter(std::string_view type, ParameterTypes& types) {
  v1::Parameter& parameter = *types.kernel.add_parameters();
  DropQualifiers(type);
  if (type.ends_with("::*")) return;
  bool is_pointer = absl::ConsumeSuffix(&type, "*") || absl::ConsumeSuffix(&type, "&");
  if (const size_t array = type.find(" (*) ["); !is_pointer && type.ends_with(']')) {
    is_pointer = array != type.npos;
    type = type.substr(0, array);
  }
  const bool is_const = DropQualifiers(type);
  const v1::NumberFormat format = FormatOfType(type);
  types.has_named_type |= format == v1::NUMBER_FORMAT_UNSPECIFIED && type != "void" &&
                          type != "char" && !type.ends_with('*');
  if (is_pointer) {
    parameter.set_type(v1::Parameter::TYPE_POINTER);
    parameter.set_element_format(format);
    parameter.set_read_only(is_const);
  } else if (format != v1::NUMBER_FORMAT_UNSPECIFIED) {
    parameter.set_type(v1::Parameter::TYPE_VALUE);
    parameter.set_number_format(format);
  }
}

}  // namespace

ParameterTypes TypesInList(std::string_view list) {
  ParameterTypes types;
  for (const std::string_view type : SplitList(list)) AddParameter(type, types);
  return types;
}

std::optional<ParameterTypes> TypesInSymbol(const std::string& symbol) {
  const std::string whole = Demangle(symbol);
  const size_t open = LastListIn(whole);
  if (whole == symbol || open == std::string::npos) return std::nullopt;
  return TypesInList(std::string_view(whole).substr(open + 1, whole.size() - open - 2));
}

void ApplyTypes(const v1::Kernel& types, v1::Kernel& kernel) {
  const auto fits = [](const v1::Parameter& type, const v1::Parameter& place) {
    return type.type() == v1::Parameter::TYPE_POINTER
               ? place.size() == sizeof(uint64_t)
               : place.size() % std::max(SizeOf(type.number_format()), 1U) == 0;
  };
  if (!std::ranges::equal(types.parameters(), kernel.parameters(), fits)) return;
  for (int i = 0; v1::Parameter& parameter : *kernel.mutable_parameters()) {
    parameter.MergeFrom(types.parameters(i++));
    // A struct of 8 bytes may be a pointer in a wrapper, and goes on taking a buffer.
    if (parameter.type() == v1::Parameter::TYPE_UNSPECIFIED && parameter.size() != sizeof(uint64_t))
      parameter.set_type(v1::Parameter::TYPE_VALUE);
  }
}

}  // namespace acceld::backend
