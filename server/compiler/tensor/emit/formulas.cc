#include "server/compiler/tensor/emit/formulas.h"

#include <algorithm>
#include <array>
#include <cstddef>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "acceld/v1/tensor.pb.h"
#include "base/api/names.h"

namespace acceld::compile::tensor {
namespace {

struct Forms {
  Operation operation;
  // For floats, i32, u32, i64 and u64. An empty one is as the one before. A # is the ending of a
  // function for f64.
  std::array<std::string_view, 5> by_type;
};

// Signed overflow is undefined in C, and shaders may take a comparison with NaN either way.
// Their compilers also take x - x for 0 and x / x for 1, unless they cannot see it.
constexpr auto kForms = std::to_array<Forms>({
    {v1::TENSOR_OPERATION_NEGATE,
     {"-kept#($0)", "i32(0u - u32($0))", "0u - $0", "negate_if($0, true)"}},
    {v1::TENSOR_OPERATION_ABS,
     {"magnitude#($0)", "i32(distance_of($0))", "$0", "distance_wide($0)", "$0"}},
    {v1::TENSOR_OPERATION_NOT, {"", "~$0"}},
    {v1::TENSOR_OPERATION_FLOOR, {"floor_of#($0)"}},
    {v1::TENSOR_OPERATION_CEIL, {"ceil_of#($0)"}},
    {v1::TENSOR_OPERATION_SQRT, {"sqrt_of#($0)"}},
    {v1::TENSOR_OPERATION_RSQRT, {"rsqrt_of#($0)"}},
    {v1::TENSOR_OPERATION_EXP, {"exp_of#($0)"}},
    {v1::TENSOR_OPERATION_LOG, {"log_of#($0)"}},
    {v1::TENSOR_OPERATION_SIN, {"sin_of#($0)"}},
    {v1::TENSOR_OPERATION_COS, {"cos_of#($0)"}},
    {v1::TENSOR_OPERATION_TANH, {"tanh_of#($0)"}},
    {v1::TENSOR_OPERATION_ERF, {"erf_of#($0)"}},
    {v1::TENSOR_OPERATION_ROUND, {"rint_of#($0)"}},
    {v1::TENSOR_OPERATION_EXPM1, {"expm1_of#($0)"}},
    {v1::TENSOR_OPERATION_LOG1P, {"log1p_of#($0)"}},
    {v1::TENSOR_OPERATION_LOG2, {"log2_of#($0)"}},
    {v1::TENSOR_OPERATION_LOG10, {"log10_of#($0)"}},
    {v1::TENSOR_OPERATION_TAN, {"tan_of#($0)"}},
    {v1::TENSOR_OPERATION_ADD,
     {"$0 + $1", "i32(u32($0) + u32($1))", "$0 + $1", "add_wide($0, $1)"}},
    {v1::TENSOR_OPERATION_SUBTRACT,
     {"$0 - kept#($1)", "i32(u32($0) - u32($1))", "$0 - $1", "subtract_wide($0, $1)"}},
    {v1::TENSOR_OPERATION_MULTIPLY,
     {"$0 * $1", "i32(u32($0) * u32($1))", "$0 * $1", "multiply_wide($0, $1)"}},
    {v1::TENSOR_OPERATION_DIVIDE, {"quotient_of#($0, $1)"}},
    {v1::TENSOR_OPERATION_POWER,
     {"pow_of#($0, $1)", "signed_power($0, $1)", "unsigned_power($0, $1)", "power_signed($0, $1)",
      "power_wide($0, $1)"}},
    {v1::TENSOR_OPERATION_FLOOR_DIVIDE,
     {"", "floor_quotient($0, $1)", "select($0 / select($1, 1u, $1 == 0u), 0u, $1 == 0u)",
      "quotient_signed($0, $1)", "quotient_wide($0, $1)"}},
    {v1::TENSOR_OPERATION_REMAINDER,
     {"fmod_of#($0, $1)", "floor_remainder($0, $1)", "$0 % select($1, 1u, $1 == 0u)",
      "remainder_signed($0, $1)", "remainder_wide($0, $1)"}},
    {v1::TENSOR_OPERATION_MAXIMUM,
     {"greater_of#($0, $1)", "select($1, $0, $0 > $1)", "",
      "select($1, $0, greater_signed($0, $1))", "select($1, $0, greater_wide($0, $1))"}},
    {v1::TENSOR_OPERATION_MINIMUM,
     {"lesser_of#($0, $1)", "select($1, $0, $1 > $0)", "", "select($1, $0, greater_signed($1, $0))",
      "select($1, $0, greater_wide($1, $0))"}},
    {v1::TENSOR_OPERATION_AND, {"", "$0 & $1"}},
    {v1::TENSOR_OPERATION_OR, {"", "$0 | $1"}},
    {v1::TENSOR_OPERATION_XOR, {"", "$0 ^ $1"}},
    {v1::TENSOR_OPERATION_EQUAL,
     {"u32($0 == $1 && !is_nan#($0))", "u32($0 == $1)", "", "u32(equal_wide($0, $1))"}},
    {v1::TENSOR_OPERATION_NOT_EQUAL,
     {"u32(!($0 == $1) || is_nan#($0) || is_nan#($1))", "u32($0 != $1)", "",
      "u32(!equal_wide($0, $1))"}},
    {v1::TENSOR_OPERATION_LESS,
     {"u32($1 > $0)", "", "", "u32(greater_signed($1, $0))", "u32(greater_wide($1, $0))"}},
    {v1::TENSOR_OPERATION_LESS_EQUAL,
     {"u32($1 >= $0 && !is_nan#($0) && !is_nan#($1))", "u32($1 >= $0)", "",
      "u32(!greater_signed($0, $1))", "u32(!greater_wide($0, $1))"}},
    {v1::TENSOR_OPERATION_SHIFT_LEFT,
     {"", "i32(select(u32($0) << (u32($1) & 31u), 0u, u32($1) > 31u))",
      "select($0 << ($1 & 31u), 0u, $1 > 31u)", "shift_left_wide($0, $1)"}},
    {v1::TENSOR_OPERATION_SHIFT_RIGHT,
     {"", "$0 >> select(u32($1), 31u, u32($1) > 31u)", "select($0 >> ($1 & 31u), 0u, $1 > 31u)",
      "shift_right_signed($0, $1)", "shift_right_wide($0, $1)"}},
    {v1::TENSOR_OPERATION_SELECT, {"select($2, $1, $0 != 0u)"}},
    {v1::TENSOR_OPERATION_ATAN2, {"atan2_of#($0, $1)"}},
    {v1::TENSOR_OPERATION_RANDOM, {"", "", "", "threefry($0, $1)"}},
});

std::string CastForm(Format to, Format from) {
  if (to == kBool && IsFloat(from)) return "u32(size_bits#($0) != 0u)";
  if (to == kBool) return IsWide(from) ? "u32(!equal_wide($0, widened(0u)))" : "u32(u32($0) != 0u)";
  if (IsFloat(from) && IsInteger(to))
    return absl::StrCat("real_to_", NameOf(Computed(to)), "#($0)");
  if (IsInteger(from) && IsWide(from)) {
    if (IsFloat(to)) return IsSigned(from) ? "signed_to_real#($0)" : "wide_to_real#($0)";
    return IsWide(to) ? "$0" : absl::StrCat(TypeOf(to), "(low_word($0))");
  }
  if (IsInteger(to) && IsWide(to))
    return IsSigned(from) ? "join_words(u32($0), u32($0 >> 31u))" : "widened($0)";
  if (Computed(to) == kF32 && from == kU32) return "kept(word_to_real($0))";
  // Mesa would join it with a later conversion, and so not round.
  if (Computed(to) == kF32 && Computed(from) != kF32) return "kept(f32($0))";
  return absl::StrCat(TypeOf(to), "($0)");
}

std::string FormOf(Operation operation, Format to, Format from) {
  if (operation == v1::TENSOR_OPERATION_CAST) return CastForm(to, from);
  if (operation == v1::TENSOR_OPERATION_BITCAST) return Decode(to, Encode(from, "$0"));
  if (operation == v1::TENSOR_OPERATION_NOT && from == kBool) return "$0 ^ 1u";
  // Any GPU's division of f32 has the range and the digits for these.
  if (operation == v1::TENSOR_OPERATION_DIVIDE && to == kF16) return "$0 / kept($1)";
  const auto& forms = std::ranges::find(kForms, operation, &Forms::operation)->by_type;
  size_t type = IsFloat(from) ? 0 : (IsWide(from) ? 3 : 1) + (IsSigned(from) ? 0 : 1);
  while (forms[type].empty()) --type;
  return std::string(forms[type]);
}

}  // namespace

std::string_view TypeOf(Format format) {
  if (IsFloat(format)) return format == kF64 ? "f64" : "f32";
  if (IsWide(format)) return "w64";
  return IsSigned(format) ? "i32" : "u32";
}

std::string ToBits(Format format, std::string_view value) {
  if (IsWide(format)) return absl::StrCat(format == kF64 ? "float_bits_64(" : "(", value, ")");
  return absl::StrCat(IsFloat(format) ? "float_bits(" : "u32(", value, ")");
}

std::string FromBits(Format format, std::string_view bits) {
  if (IsWide(format)) return absl::StrCat(format == kF64 ? "bits_float_64(" : "(", bits, ")");
  return absl::StrCat(IsFloat(format) ? "bits_float" : TypeOf(format), "(", bits, ")");
}

std::string Literal(Format format, uint64_t bits) {
  const std::string low = absl::StrFormat("0x%xu", static_cast<uint32_t>(bits));
  return FromBits(format,
                  IsWide(format) ? absl::StrFormat("join_words(%s, 0x%xu)", low, bits >> 32) : low);
}

std::string Encode(Format format, std::string_view value) {
  if (format == kF16) return absl::StrCat("half_bits(", value, ")");
  if (format == kBf16) return absl::StrCat("brain_bits(", value, ")");
  if (!IsInteger(format) || SizeOf(format) >= 4) return ToBits(format, value);
  return absl::StrFormat("(u32(%s) & 0x%xu)", value, (1U << BitsIn(format)) - 1);
}

std::string Decode(Format format, std::string_view bits) {
  if (format == kF16) return absl::StrCat("half_value(", bits, ")");
  if (format == kBf16) return absl::StrCat("brain_value(", bits, ")");
  if (format == kBool) return absl::StrCat("u32(", bits, " != 0u)");
  if (!IsSigned(format) || SizeOf(format) >= 4) return FromBits(format, bits);
  return absl::StrFormat("(i32(u32(%1$s) << %2$du) >> %2$du)", bits, 32 - BitsIn(format));
}

std::string Formula(Operation operation, Format format, Format operand_format,
                    const std::vector<std::string>& operands) {
  const std::string value =
      absl::StrReplaceAll(FormOf(operation, format, operand_format),
                          {{"$0", operands[0]},
                           {"$1", operands[operands.size() / 2]},
                           {"$2", operands.back()},
                           {"#", format == kF64 || operand_format == kF64 ? "_64" : ""}});
  return SizeOf(format) < 4 && format != kBool ? Decode(format, Encode(format, value)) : value;
}

std::string Identity(Operation reduction, Format format) {
  return Literal(format, IdentityBits(reduction, format));
}

std::string Combine(Operation reduction, Format format, const std::string& a,
                    const std::string& b) {
  return Formula(CombinerOf(reduction), IsFloat(format) ? Computed(format) : format, format,
                 {a, b});
}

}  // namespace acceld::compile::tensor
