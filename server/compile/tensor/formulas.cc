#include "server/compile/tensor/formulas.h"

#include <array>

#include "absl/strings/str_replace.h"
#include "base/names.h"

namespace acceld::compile::tensor {
namespace {

struct Forms {
  Operation operation;
  // An empty one is as the one before.
  std::string_view of_float;
  std::string_view of_signed = {};
  std::string_view of_unsigned = {};
};

// Signed overflow is undefined in C, and shaders may take a comparison with NaN either way.
constexpr auto kForms = std::to_array<Forms>({
    {v1::TENSOR_OPERATION_NEGATE, "-$0", "i32(0u - u32($0))", "0u - $0"},
    {v1::TENSOR_OPERATION_ABS, "magnitude($0)", "i32(distance_of($0))", "$0"},
    {v1::TENSOR_OPERATION_NOT, "~$0"},
    {v1::TENSOR_OPERATION_FLOOR, "floor($0)"},
    {v1::TENSOR_OPERATION_CEIL, "ceil($0)"},
    {v1::TENSOR_OPERATION_SQRT, "sqrt($0)"},
    {v1::TENSOR_OPERATION_RSQRT, "inverseSqrt($0)"},
    {v1::TENSOR_OPERATION_EXP, "exp_of($0)"},
    {v1::TENSOR_OPERATION_LOG, "log_of($0)"},
    {v1::TENSOR_OPERATION_SIN, "sin($0)"},
    {v1::TENSOR_OPERATION_COS, "cos($0)"},
    {v1::TENSOR_OPERATION_TANH, "tanh_of($0)"},
    {v1::TENSOR_OPERATION_ERF, "erf_of($0)"},
    {v1::TENSOR_OPERATION_ADD, "$0 + $1", "i32(u32($0) + u32($1))", "$0 + $1"},
    {v1::TENSOR_OPERATION_SUBTRACT, "$0 - $1", "i32(u32($0) - u32($1))", "$0 - $1"},
    {v1::TENSOR_OPERATION_MULTIPLY, "$0 * $1", "i32(u32($0) * u32($1))", "$0 * $1"},
    {v1::TENSOR_OPERATION_DIVIDE, "$0 / $1"},
    {v1::TENSOR_OPERATION_POWER, "power_of($0, $1)"},
    {v1::TENSOR_OPERATION_FLOOR_DIVIDE, "", "floor_quotient($0, $1)",
     "select($0 / select($1, 1u, $1 == 0u), 0u, $1 == 0u)"},
    {v1::TENSOR_OPERATION_REMAINDER, "", "floor_remainder($0, $1)",
     "$0 % select($1, 1u, $1 == 0u)"},
    {v1::TENSOR_OPERATION_MAXIMUM, "greater_of($0, $1)", "select($1, $0, $0 > $1)"},
    {v1::TENSOR_OPERATION_MINIMUM, "lesser_of($0, $1)", "select($1, $0, $1 > $0)"},
    {v1::TENSOR_OPERATION_AND, "$0 & $1"},
    {v1::TENSOR_OPERATION_OR, "$0 | $1"},
    {v1::TENSOR_OPERATION_XOR, "$0 ^ $1"},
    {v1::TENSOR_OPERATION_EQUAL, "u32($0 == $1 && !is_nan($0))", "u32($0 == $1)"},
    {v1::TENSOR_OPERATION_NOT_EQUAL, "u32(!($0 == $1) || is_nan($0) || is_nan($1))",
     "u32($0 != $1)"},
    {v1::TENSOR_OPERATION_LESS, "u32($1 > $0)"},
    {v1::TENSOR_OPERATION_LESS_EQUAL, "u32($1 >= $0 && !is_nan($0) && !is_nan($1))",
     "u32($1 >= $0)"},
    {v1::TENSOR_OPERATION_SELECT, "select($2, $1, $0 != 0u)"},
});

std::string_view CastForm(Format to, Format from) {
  if (to == kBool)
    return IsFloat(from) ? "u32((float_bits($0) << 1u) != 0u)" : "u32(u32($0) != 0u)";
  if (IsFloat(to)) return "f32($0)";
  if (to == kI32) return IsFloat(from) ? "float_to_i32($0)" : "i32($0)";
  return IsFloat(from) ? "float_to_u32($0)" : "u32($0)";
}

std::string_view FormOf(Operation operation, Format format) {
  if (operation == v1::TENSOR_OPERATION_NOT && format == kBool) return "$0 ^ 1u";
  const Forms& forms = *std::ranges::find(kForms, operation, &Forms::operation);
  if (!IsFloat(format) && format != kI32 && !forms.of_unsigned.empty()) return forms.of_unsigned;
  return IsFloat(format) || forms.of_signed.empty() ? forms.of_float : forms.of_signed;
}

}  // namespace

std::string_view TypeOf(Format format) {
  if (IsFloat(format)) return "f32";
  return format == kI32 ? "i32" : "u32";
}

std::string ToBits(Format format, std::string_view value) {
  return absl::StrCat(IsFloat(format) ? "float_bits(" : "u32(", value, ")");
}

std::string FromBits(Format format, std::string_view bits) {
  return absl::StrCat(IsFloat(format) ? "bits_float" : TypeOf(format), "(", bits, ")");
}

std::string Encode(Format format, std::string_view value) {
  if (format == kF16) return absl::StrCat("half_bits(", value, ")");
  return format == kBf16 ? absl::StrCat("brain_bits(", value, ")") : ToBits(format, value);
}

std::string Decode(Format format, std::string_view bits) {
  if (format == kF16) return absl::StrCat("half_value(", bits, ")");
  if (format == kBool) return absl::StrCat("u32(", bits, " != 0u)");
  return format == kBf16 ? absl::StrCat("brain_value(", bits, ")") : FromBits(format, bits);
}

std::string Formula(Operation operation, Format format, Format operand_format,
                    const std::vector<std::string>& operands) {
  const std::string_view form = operation == v1::TENSOR_OPERATION_CAST
                                    ? CastForm(format, operand_format)
                                    : FormOf(operation, operand_format);
  const std::string value = absl::StrReplaceAll(
      form, {{"$0", operands[0]}, {"$1", operands[operands.size() / 2]}, {"$2", operands.back()}});
  return format == kF16 || format == kBf16 ? Decode(format, Encode(format, value)) : value;
}

std::string Identity(Operation reduction, Format format) {
  std::string_view bits = "0u";
  if (reduction == v1::TENSOR_OPERATION_MAX) {
    bits = IsFloat(format) ? "0xff800000u" : format == kI32 ? "0x80000000u" : "0u";
  } else if (reduction == v1::TENSOR_OPERATION_MIN) {
    bits = IsFloat(format) ? "0x7f800000u" : format == kI32 ? "0x7fffffffu" : "0xffffffffu";
  }
  return FromBits(format, bits);
}

std::string Combine(Operation reduction, Format format, const std::string& a,
                    const std::string& b) {
  const Operation operation = reduction == v1::TENSOR_OPERATION_SUM ? v1::TENSOR_OPERATION_ADD
                              : reduction == v1::TENSOR_OPERATION_MAX
                                  ? v1::TENSOR_OPERATION_MAXIMUM
                                  : v1::TENSOR_OPERATION_MINIMUM;
  return Formula(operation, IsFloat(format) ? kF32 : format, format, {a, b});
}

}  // namespace acceld::compile::tensor
