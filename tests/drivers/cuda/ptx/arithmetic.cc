#include "tests/drivers/cuda/ptx/arithmetic.h"

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <compare>
#include <limits>

namespace acceld::test::cuda::ptx {
namespace {

using Wide = __int128;
using UnsignedWide = unsigned __int128;

uint64_t LowBits(uint64_t count) { return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }

Wide ToWide(uint64_t value, Type type) {
  value = Extend(value, type);
  return type.kind == Type::kSigned ? Wide{static_cast<int64_t>(value)} : Wide{value};
}

template <typename Number>
uint64_t Encode(Number value, Type type) {
  if (type.kind == Type::kBfloat) return std::bit_cast<uint16_t>(static_cast<__bf16>(value));
  if (type.bits == 16) return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
  if (type.bits == 32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  return std::bit_cast<uint64_t>(static_cast<double>(value));
}

double Flush(const Instruction& instruction, double value, Type type) {
  const bool flushes = instruction.Has(Flag::kFtz) && type.bits == 32 &&
                       std::abs(value) < std::numeric_limits<float>::min();
  return flushes ? std::copysign(0.0, value) : value;
}

double FloatInput(const Instruction& instruction, uint64_t bits) {
  return Flush(instruction, ToDouble(bits, instruction.source_type), instruction.source_type);
}

double Saturate(double value) { return value > 0 ? std::min(value, 1.0) : 0; }

bool Holds(const Instruction& instruction, std::partial_ordering order) {
  const auto has = [&](Flag flag) { return instruction.Has(flag); };
  if (order == std::partial_ordering::unordered) return has(Flag::kUnordered) || has(Flag::kNan);
  if (has(Flag::kNum)) return true;
  if (order == 0)
    return has(Flag::kEq) || has(Flag::kLe) || has(Flag::kGe) || has(Flag::kLs) || has(Flag::kHs);
  if (has(Flag::kNe)) return true;
  return order < 0 ? has(Flag::kLt) || has(Flag::kLe) || has(Flag::kLo) || has(Flag::kLs)
                   : has(Flag::kGt) || has(Flag::kGe) || has(Flag::kHi) || has(Flag::kHs);
}

bool Compare(const Instruction& instruction, const Inputs& in) {
  const Type type = instruction.source_type;
  const bool holds =
      type.is_float()
          ? Holds(instruction, FloatInput(instruction, in[0]) <=> FloatInput(instruction, in[1]))
          : Holds(instruction, ToWide(in[0], type) <=> ToWide(in[1], type));
  const bool other = (in[2] & 1) != 0;
  if (instruction.Has(Flag::kAnd)) return holds && other;
  if (instruction.Has(Flag::kOr)) return holds || other;
  return instruction.Has(Flag::kXor) ? holds != other : holds;
}

// Unlike std::fmin, it takes -0 to be less than 0.
double Least(double a, double b) { return a == b && std::signbit(b) ? b : std::fmin(a, b); }

double FloatResult(const Instruction& instruction, double a, double b, double c) {
  switch (instruction.op) {
    case Op::kAbs:
      return std::abs(a);
    case Op::kAdd:
      return a + b;
    case Op::kCopysign:
      return std::copysign(b, a);
    case Op::kCos:
      return std::cos(a);
    case Op::kDiv:
      return a / b;
    case Op::kEx2:
      return std::exp2(a);
    case Op::kLg2:
      return std::log2(a);
    case Op::kMad:
      if (instruction.type.bits != 32) return std::fma(a, b, c);
      return std::fma(static_cast<float>(a), static_cast<float>(b), static_cast<float>(c));
    case Op::kMax:
      return -Least(-a, -b);
    case Op::kMin:
      return Least(a, b);
    case Op::kMul:
      return a * b;
    case Op::kNeg:
      return -a;
    case Op::kRcp:
      return 1 / a;
    case Op::kRsqrt:
      return 1 / std::sqrt(a);
    case Op::kSin:
      return std::sin(a);
    case Op::kSqrt:
      return std::sqrt(a);
    case Op::kSub:
      return a - b;
    default:
      return std::tanh(a);
  }
}

uint64_t ComputeFloat(const Instruction& instruction, const Inputs& in) {
  double result = FloatResult(instruction, FloatInput(instruction, in[0]),
                              FloatInput(instruction, in[1]), FloatInput(instruction, in[2]));
  if (instruction.Has(Flag::kSat)) result = Saturate(result);
  return Encode(Flush(instruction, result, instruction.type), instruction.type);
}

uint64_t Clamp(long double value, Type type) {
  const bool is_signed = type.kind == Type::kSigned;
  const auto most = static_cast<long double>(LowBits(type.bits - (is_signed ? 1 : 0)));
  value = std::clamp(value, is_signed ? -most - 1 : 0, most);
  return value < 0 ? static_cast<int64_t>(value) : static_cast<uint64_t>(value);
}

uint64_t Convert(const Instruction& instruction, uint64_t bits) {
  const Type to = instruction.type;
  if (!instruction.source_type.is_float()) {
    const Wide number = ToWide(bits, instruction.source_type);
    if (to.is_float()) return Encode(static_cast<long double>(number), to);
    return instruction.Has(Flag::kSat) ? Clamp(static_cast<long double>(number), to)
                                       : Extend(number, to);
  }
  double value = FloatInput(instruction, bits);
  if (instruction.Has(Flag::kToInteger)) value = std::nearbyint(value);
  if (to.is_float()) return Encode(instruction.Has(Flag::kSat) ? Saturate(value) : value, to);
  if (!std::isnan(value)) return Clamp(value, to);
  const bool is_wide = to.bits == 64 || instruction.source_type.bits == 64;
  return is_wide ? uint64_t{1} << (to.bits - 1) : 0;
}

// The sum, with the carry going in and out as the instruction says.
uint64_t Add(const Instruction& instruction, uint64_t a, uint64_t b, bool& carry) {
  const Type type = instruction.type;
  const uint64_t mask = LowBits(instruction.Has(Flag::kWide) ? 2 * type.bits : type.bits);
  const int sign = instruction.op == Op::kSub ? -1 : 1;
  if (instruction.Has(Flag::kSat))
    return Clamp(static_cast<long double>(ToWide(a, type) + sign * ToWide(b, type)), type);
  const int carried = instruction.Has(Flag::kCarryIn) && carry ? 1 : 0;
  const Wide sum = Wide{a & mask} + sign * (Wide{b & mask} + carried);
  if (instruction.Has(Flag::kCc)) carry = sum < 0 || sum > mask;
  return sum;
}

uint64_t Multiply(const Instruction& instruction, Wide a, Wide b) {
  const UnsignedWide product = static_cast<UnsignedWide>(a) * static_cast<UnsignedWide>(b);
  return instruction.Has(Flag::kHi) ? product >> instruction.type.bits : product;
}

uint64_t ExtractField(Type type, uint64_t value, uint64_t start, uint64_t length) {
  length = std::min<uint64_t>(length, type.bits - std::min<uint64_t>(start, type.bits));
  if (length == 0) return 0;
  return Extend(value >> start, {type.kind, static_cast<uint8_t>(length)});
}

uint64_t Permute(uint64_t bytes, uint64_t selectors) {
  uint64_t result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const uint64_t byte = bytes >> (selectors & 7) * 8 & 0xFF;
    result |= ((selectors & 8) != 0 ? (byte >> 7) * 0xFF : byte) << i * 8;
  }
  return result;
}

uint64_t LookUp(const Inputs& in) {
  uint64_t result = 0;
  for (int row = 0; row < 8; ++row) {
    const auto column = [&](int i) { return (row >> (2 - i) & 1) != 0 ? in[i] : ~in[i]; };
    if ((in[3] >> row & 1) != 0) result |= column(0) & column(1) & column(2);
  }
  return result;
}

uint64_t ComputeBits(const Instruction& instruction, const Inputs& in) {
  const Type type = instruction.type;
  const uint64_t bits = in[0] & LowBits(type.bits);
  const uint64_t both = in[1] << 32 | static_cast<uint32_t>(in[0]);
  switch (instruction.op) {
    case Op::kBfe:
      return ExtractField(type, bits, in[1] & 0xFF, in[2] & 0xFF);
    case Op::kBfi: {
      if ((in[2] & 0xFF) >= type.bits) return in[1];
      const uint64_t field = LowBits(in[3] & 0xFF) << (in[2] & 0xFF);
      return (in[1] & ~field) | (bits << (in[2] & 0xFF) & field);
    }
    case Op::kBfind: {
      const int top = std::bit_width(ToWide(bits, type) < 0 ? ~Extend(bits, type) : bits) - 1;
      return top >= 0 && instruction.Has(Flag::kShiftamt) ? type.bits - 1 - top : top;
    }
    case Op::kBrev: {
      uint64_t reversed = 0;
      for (int i = 0; i < type.bits; ++i) reversed = reversed << 1 | (bits >> i & 1);
      return reversed;
    }
    case Op::kClz:
      return type.bits - std::bit_width(bits);
    case Op::kLop3:
      return LookUp(in);
    case Op::kPopc:
      return std::popcount(bits);
    case Op::kPrmt:
      return Permute(both, in[2]);
    default: {
      const auto given = static_cast<uint32_t>(in[2]);
      const uint32_t shift = instruction.Has(Flag::kClamp) ? std::min(given, 32U) : given & 31;
      return instruction.Has(Flag::kL) ? both << shift >> 32 : both >> shift;
    }
  }
}

uint64_t ComputeInteger(const Instruction& instruction, const Inputs& in, bool& carry) {
  const Wide a = ToWide(in[0], instruction.type);
  const Wide b = ToWide(in[1], instruction.type);
  const uint32_t shift = std::min(static_cast<uint32_t>(in[1]), 64U);
  switch (instruction.op) {
    case Op::kAbs:
      return a < 0 ? -a : a;
    case Op::kAdd:
    case Op::kSub:
      return Add(instruction, in[0], in[1], carry);
    case Op::kAnd:
      return a & b;
    case Op::kDiv:
      return b != 0 ? a / b : -1;
    case Op::kMad:
      return Add(instruction, Multiply(instruction, a, b), in[2], carry);
    case Op::kMax:
      return std::max(a, b);
    case Op::kMin:
      return std::min(a, b);
    case Op::kMul:
      return Multiply(instruction, a, b);
    case Op::kNeg:
      return -a;
    case Op::kNot:
      return ~a;
    case Op::kOr:
      return a | b;
    case Op::kRem:
      return b != 0 ? a % b : -1;
    case Op::kShl:
      return static_cast<UnsignedWide>(a) << shift;
    case Op::kShr:
      return a >> shift;
    case Op::kXor:
      return a ^ b;
    default:
      return ComputeBits(instruction, in);
  }
}

bool Test(const Instruction& instruction, double value) {
  if (instruction.Has(Flag::kFinite)) return std::isfinite(value);
  if (instruction.Has(Flag::kInfinite)) return std::isinf(value);
  return std::isnan(value) == instruction.Has(Flag::kNan);
}

uint64_t ComputeOne(const Instruction& instruction, const Inputs& in, bool& carry) {
  const Type type = instruction.type;
  switch (instruction.op) {
    case Op::kCvt:
      return Convert(instruction, in[0]);
    case Op::kSelp:
      return (in[2] & 1) != 0 ? in[0] : in[1];
    case Op::kSet:
      if (!Compare(instruction, in)) return 0;
      return type.is_float() ? Encode(1.0, type) : ~uint64_t{0};
    case Op::kSetp:
      return Compare(instruction, in) ? 1 : 0;
    case Op::kTestp:
      return Test(instruction, ToDouble(in[0], type)) ? 1 : 0;
    default:
      return type.is_float() ? ComputeFloat(instruction, in)
                             : ComputeInteger(instruction, in, carry);
  }
}

// It is not inlined, so that it stays between the changes of the rounding mode.
[[gnu::noinline]] uint64_t ComputeLanes(const Instruction& instruction, const Inputs& in,
                                        bool& carry) {
  const uint64_t first = ComputeOne(instruction, in, carry);
  if (!instruction.type.pair && !instruction.source_type.pair) return first;
  // Two numbers are converted to a pair, and the first becomes its upper half.
  if (instruction.op == Op::kCvt) return first << 16 | Convert(instruction, in[1]);
  const uint64_t upper = ComputeOne(instruction, {in[0] >> 16, in[1] >> 16, in[2] >> 16}, carry);
  return upper << 16 | (first & 0xFFFF);
}

}  // namespace

double ToDouble(uint64_t bits, Type type) {
  if (type.kind == Type::kBfloat) return std::bit_cast<float>(static_cast<uint32_t>(bits << 16));
  if (type.bits == 16) return std::bit_cast<_Float16>(static_cast<uint16_t>(bits));
  if (type.bits == 32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  return std::bit_cast<double>(bits);
}

uint64_t FromDouble(double value, Type type) { return Encode(value, type); }

uint64_t Compute(const Instruction& instruction, const Inputs& inputs, bool& carry) {
  int rounding = FE_TONEAREST;
  if (instruction.Has(Flag::kRz)) rounding = FE_TOWARDZERO;
  if (instruction.Has(Flag::kRm)) rounding = FE_DOWNWARD;
  if (instruction.Has(Flag::kRp)) rounding = FE_UPWARD;
  if (rounding == FE_TONEAREST) return ComputeLanes(instruction, inputs, carry);
  std::fesetround(rounding);
  const uint64_t result = ComputeLanes(instruction, inputs, carry);
  std::fesetround(FE_TONEAREST);
  return result;
}

uint64_t Combine(const Instruction& instruction, uint64_t old, uint64_t value, uint64_t other) {
  const Type type = instruction.type;
  const Wide a = ToWide(old, type);
  const Wide b = ToWide(value, type);
  if (instruction.Has(Flag::kExch)) return value;
  if (instruction.Has(Flag::kCas)) return a == b ? other : old;
  if (instruction.Has(Flag::kInc)) return a >= b ? 0 : a + 1;
  if (instruction.Has(Flag::kDec)) return a == 0 || a > b ? b : a - 1;
  Instruction plain{.op = Op::kAdd, .type = type, .source_type = type};
  if (instruction.Has(Flag::kAnd)) plain.op = Op::kAnd;
  if (instruction.Has(Flag::kOr)) plain.op = Op::kOr;
  if (instruction.Has(Flag::kXor)) plain.op = Op::kXor;
  if (instruction.Has(Flag::kMin)) plain.op = Op::kMin;
  if (instruction.Has(Flag::kMax)) plain.op = Op::kMax;
  bool carry = false;
  return ComputeLanes(plain, {old, value}, carry);
}

}  // namespace acceld::test::cuda::ptx
