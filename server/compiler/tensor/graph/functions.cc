#include "server/compiler/tensor/graph/functions.h"

#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <optional>

#include "acceld/v1/device.pb.h"
#include "acceld/v1/tensor.pb.h"
#include "base/api/names.h"

namespace acceld::compile::tensor {
namespace {

using enum v1::TensorOperation;

// Beyond these, 1 is lost beside the square of x, and exp(-x) beside exp(x).
constexpr double kLargeArgument = 0x1p28;
constexpr double kLargeExponent = 20;

Tensor Abs(Tensor x) { return Apply(TENSOR_OPERATION_ABS, {x}); }
Tensor Floor(Tensor x) { return Apply(TENSOR_OPERATION_FLOOR, {x}); }
Tensor Sqrt(Tensor x) { return Apply(TENSOR_OPERATION_SQRT, {x}); }
Tensor Exp(Tensor x) { return Apply(TENSOR_OPERATION_EXP, {x}); }
Tensor Log1p(Tensor x) { return Apply(TENSOR_OPERATION_LOG1P, {x}); }
Tensor LogOfTwice(Tensor x) { return Apply(TENSOR_OPERATION_LOG, {x}) + std::numbers::ln2; }

uint64_t SignBit(Format format) { return uint64_t{1} << (BitsIn(format) - 1); }

Tensor UnsignedBits(Tensor x) {
  if (SizeOf(x.format()) == 2) return x.Bitcast(v1::NUMBER_FORMAT_U16);
  return x.Bitcast(IsWide(x.format()) ? kU64 : kU32);
}

Tensor CopySign(Tensor x, Tensor y) {
  const uint64_t sign = SignBit(x.format());
  return ((UnsignedBits(x) & (sign - 1)) | (UnsignedBits(y) & sign)).Bitcast(x.format());
}

// On bits alone, which holds where a device takes a subnormal for 0.
Tensor NextAfter(Tensor x, Tensor y) {
  const uint64_t sign = SignBit(x.format());
  const Tensor from = OrderKey(x);
  const Tensor to = OrderKey(y);
  const Tensor bits = UnsignedBits(x);
  const Tensor toward = UnsignedBits(y);
  Tensor next = Select(Equal(Less(from, to), Less(bits, sign)), bits + 1, bits - 1);
  next = Select(Equal(bits & (sign - 1), 0), (toward & sign) | 1, next);
  next = Select(IsNan(x), bits, Select(Equal(from, to) | IsNan(y), toward, next));
  return next.Bitcast(x.format());
}

// It overflows later than exp does.
Tensor HalfExp(Tensor x) {
  const Tensor root = Exp(x * 0.5);
  return root * 0.5 * root;
}

Tensor Sinh(Tensor x) {
  const Tensor a = Abs(x);
  const Tensor t = Apply(TENSOR_OPERATION_EXPM1, {a});
  return CopySign(Select(Greater(a, kLargeExponent), HalfExp(a), (t + t / (t + 1)) * 0.5), x);
}

Tensor Cosh(Tensor x) {
  const Tensor a = Abs(x);
  const Tensor t = Exp(a);
  return Select(Greater(a, kLargeExponent), HalfExp(a), (t + t.Like(1) / t) * 0.5);
}

Tensor Asinh(Tensor x) {
  const Tensor a = Abs(x);
  const Tensor square = a * a;
  const Tensor near = Log1p(a + square / (Sqrt(square + 1) + 1));
  return CopySign(Select(Greater(a, kLargeArgument), LogOfTwice(a), near), x);
}

Tensor Acosh(Tensor x) {
  const Tensor t = Abs(x - 1);
  const Tensor near = Log1p(t + Sqrt(t * (x + 1)));
  return Select(Less(x, 1), x.Like(std::numeric_limits<double>::quiet_NaN()),
                Select(Greater(x, kLargeArgument), LogOfTwice(x), near));
}

Tensor Atanh(Tensor x) {
  const Tensor a = Abs(x);
  return CopySign(Log1p((a + a) / (a.Like(1) - a)) * 0.5, x);
}

// The cosine of the angle whose sine is x.
Tensor OtherSide(Tensor x) { return Sqrt((x.Like(1) - x) * (x + 1)); }

// Scaled by a power of two, so that no square overflows or underflows.
Tensor Hypot(Tensor x, Tensor y) {
  const double far = x.format() == kF64 ? 0x1p500 : 0x1p40;
  const double factor = x.format() == kF64 ? 0x1p600 : 0x1p90;
  const Tensor a = Abs(x);
  const Tensor b = Abs(y);
  const Tensor most = Maximum(a, b);
  const Tensor scale = Select(Greater(most, far), x.Like(1 / factor),
                              Select(Less(most, 1 / far), x.Like(factor), x.Like(1)));
  const Tensor u = a * scale;
  const Tensor v = b * scale;
  const Tensor infinity = x.WithBits(GreatestBits(x.format()));
  return Select(Equal(a, infinity) | Equal(b, infinity), infinity, Sqrt(u * u + v * v) / scale);
}

Tensor LogAddExp(Tensor x, Tensor y) {
  const Tensor most = Maximum(x, y);
  return Select(Equal(x, y), x + std::numbers::ln2, most + Log1p(Exp(Minimum(x, y) - most)));
}

// Both follow from the exact remainder, so that they agree with each other.
Tensor FloorDivision(Operation operation, Tensor x, Tensor y) {
  const Tensor rest = Apply(TENSOR_OPERATION_REMAINDER, x, y);
  const Tensor divides = Equal(rest, 0);
  const Tensor behind = ~divides & (Less(rest, 0) ^ Less(y, 0));
  if (operation == TENSOR_OPERATION_REMAINDER) return CopySign(Select(behind, rest + y, rest), y);
  const Tensor near = (x - rest) / y - behind.Cast(x.format());
  const Tensor below = Floor(near);
  const Tensor whole = below + Greater(near - below, 0.5).Cast(x.format());
  const Tensor ratio = x / y;
  return Select(Equal(y, 0), ratio, CopySign(whole, ratio));
}

// Of F32 or F64. Nothing for an operation that backends have.
std::optional<Tensor> Composed(Operation operation, Tensor x, Tensor y) {
  switch (operation) {
    case TENSOR_OPERATION_TRUNC:
      return CopySign(Floor(Abs(x)), x);
    case TENSOR_OPERATION_ASIN:
      return Apply(TENSOR_OPERATION_ATAN2, x, OtherSide(x));
    case TENSOR_OPERATION_ACOS:
      return Apply(TENSOR_OPERATION_ATAN2, OtherSide(x), x);
    case TENSOR_OPERATION_ATAN:
      return Apply(TENSOR_OPERATION_ATAN2, x, 1);
    case TENSOR_OPERATION_SINH:
      return Sinh(x);
    case TENSOR_OPERATION_COSH:
      return Cosh(x);
    case TENSOR_OPERATION_ASINH:
      return Asinh(x);
    case TENSOR_OPERATION_ACOSH:
      return Acosh(x);
    case TENSOR_OPERATION_ATANH:
      return Atanh(x);
    case TENSOR_OPERATION_HYPOT:
      return Hypot(x, y);
    case TENSOR_OPERATION_LOGADDEXP:
      return LogAddExp(x, y);
    case TENSOR_OPERATION_FLOOR_DIVIDE:
    case TENSOR_OPERATION_REMAINDER:
      return FloorDivision(operation, x, y);
    default:
      return std::nullopt;
  }
}

}  // namespace

Tensor Elementwise(Operation operation, const std::vector<Tensor>& operands) {
  const Tensor x = operands.front();
  const Tensor y = operands.back();
  if (operation == TENSOR_OPERATION_COPYSIGN) return CopySign(x, y);
  if (operation == TENSOR_OPERATION_NEXTAFTER) return NextAfter(x, y);
  if (IsFloat(x.format())) {
    // No output needs these casts unless it is composed.
    const Tensor wide_x = x.Cast(Computed(x.format()));
    const Tensor wide_y = operands.size() == 1 ? wide_x : y.Cast(wide_x.format());
    if (const auto result = Composed(operation, wide_x, wide_y)) return result->Cast(x.format());
  }
  return Apply(operation, operands);
}

Tensor UnitFraction(Tensor bits, Format format) {
  const int digits = format == kF64 ? 53 : format == kF32 ? 24 : format == kF16 ? 11 : 8;
  const Tensor whole = (bits >> (64 - digits)).Cast(format == kF64 ? kU64 : kI32);
  return (whole.Cast(Computed(format)) * std::ldexp(1.0, -digits)).Cast(format);
}

Tensor OrderKey(Tensor x) {
  const Format format = Computed(x.format());
  const uint64_t sign = SignBit(format);
  const Tensor bits = UnsignedBits(x.Cast(format));
  if (!IsFloat(format)) return IsSigned(format) ? bits ^ sign : bits;
  const Tensor size = bits & (sign - 1);
  const Tensor zero = bits.Like(sign);
  return Select(Greater(size, GreatestBits(format)), bits.Like(GreatestBits(bits.format())),
                Select(Less(bits, zero), zero + size, zero - size));
}

}  // namespace acceld::compile::tensor
