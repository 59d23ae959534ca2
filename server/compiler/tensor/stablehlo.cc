#include "server/compiler/tensor/stablehlo.h"

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <numeric>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "acceld/v1/tensor.pb.h"
#include "base/api/names.h"
#include "server/compiler/tensor/graph/formats.h"
#include "server/compiler/tensor/graph/shape.h"

namespace acceld::compile::tensor {
namespace {

struct Value {
  std::string Type() const {
    std::string type = "tensor<";
    for (const int64_t length : shape) absl::StrAppend(&type, length, "x");
    if (format == kBool) return type + "i1>";
    if (IsInteger(format))
      return absl::StrCat(type, IsSigned(format) ? "i" : "ui", BitsIn(format), ">");
    return type + NameOf(format) + ">";
  }

  std::string name;
  Format format{};
  Shape shape;
};

template <typename Numbers>
std::string Attribute(std::string_view name, const Numbers& numbers) {
  return absl::StrCat(name, " = array<i64", numbers.empty() ? "" : ": ",
                      absl::StrJoin(numbers, ", "), ">");
}

Axes Counting(size_t count, int first = 0) {
  Axes axes(count);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

std::string Listed(const std::vector<Value>& values, bool types) {
  return absl::StrJoin(values, ", ", [&](std::string* out, const Value& value) {
    *out += types ? value.Type() : value.name;
  });
}

// Writes MLIR's generic form, which does not change with an operation's own syntax.
class Lowering {
 public:
  std::string Run(const Graph& graph) && {
    const std::vector<int> uses = graph.Uses();
    std::vector<Value> values(graph.nodes.size());
    std::vector<std::string> arguments;
    for (const int input : graph.inputs) {
      values[input] = {absl::StrCat("%input", input), graph.nodes[input].format,
                       graph.StoredShape(input)};
      arguments.push_back(values[input].name + ": " + values[input].Type());
    }
    for (size_t index = 0; index < values.size(); ++index) {
      const Node& node = graph.nodes[index];
      if (uses[index] == 0) continue;
      std::vector<Value> operands;
      operands.reserve(node.operands.size());
      for (const int operand : node.operands) operands.push_back(values[operand]);
      if (node.operation == TENSOR_OPERATION_INPUT) operands = {values[index]};
      values[index] =
          Elements(node.shape) == 0 ? Constant(node.format, node.shape, 0) : Lower(node, operands);
      if (node.stored) values[index] = Same("optimization_barrier", {values[index]});
    }
    std::vector<Value> outputs;
    outputs.reserve(graph.outputs.size());
    for (const int output : graph.outputs) outputs.push_back(values[output]);
    return absl::Substitute("module {\nfunc.func @main($0) -> ($1) {\n$2return $3 : $1\n}\n}\n",
                            absl::StrJoin(arguments, ", "), Listed(outputs, true), body_,
                            Listed(outputs, false));
  }

 private:
  using enum v1::TensorOperation;

  Value Emit(std::string_view operation, const std::vector<Value>& operands, Format format,
             const Shape& shape, std::string_view attributes = "", std::string_view region = "") {
    Value result{absl::StrCat("%", count_++), format, shape};
    absl::SubstituteAndAppend(&body_, "$0 = \"$1.$2\"($3) $4 {$5} : ($6) -> $7\n", result.name,
                              operation == "erf" ? "chlo" : "stablehlo", operation,
                              Listed(operands, false), region, attributes, Listed(operands, true),
                              result.Type());
    return result;
  }

  // With the type of its last operand.
  Value Same(std::string_view operation, const std::vector<Value>& operands,
             std::string_view attributes = "") {
    return Emit(operation, operands, operands.back().format, operands.back().shape, attributes);
  }

  Value Convert(const Value& value, Format format) {
    return value.format == format ? value : Emit("convert", {value}, format, value.shape);
  }

  Value Compare(std::string_view direction, const Value& a, const Value& b) {
    return Emit(
        "compare", {a, b}, kBool, a.shape,
        absl::StrCat("comparison_direction = #stablehlo<comparison_direction ", direction, ">"));
  }

  Value Constant(Format format, const Shape& shape, uint64_t bits) {
    const Value scalar{"", Computed(format)};
    if (!IsWide(format)) bits &= UINT32_MAX;
    const Value one = Emit("constant", {}, scalar.format, {},
                           absl::StrFormat("value = dense<0x%08X> : %s", bits, scalar.Type()));
    return Emit("broadcast_in_dim", {Convert(one, format)}, format, shape,
                Attribute("broadcast_dimensions", Axes()));
  }
  Value Like(const Value& value, uint64_t bits) {
    return Constant(value.format, value.shape, bits);
  }

  Value Iota(const Shape& shape, size_t axis) {
    return Emit("iota", {}, kI32, shape, absl::StrCat("iota_dimension = ", axis, " : i64"));
  }

  Value Gather(const Value& table, Value index, int axis, const Shape& shape) {
    const auto length = static_cast<uint32_t>(table.shape[axis]);
    // StableHLO takes the nearest element for an index that is outside.
    index = index.format == kU32
                ? Convert(Same("minimum", {index, Like(index, length)}), kI32)
                : Same("select", {Compare("LT", index, Like(index, 0)),
                                  Same("add", {index, Like(index, length)}), index});
    Axes offsets = Counting(shape.size());
    offsets.erase(offsets.begin() + axis, offsets.begin() + axis + std::ssize(index.shape));
    Shape sizes = table.shape;
    sizes[axis] = 1;
    return Emit("gather", {table, index}, table.format, shape,
                absl::Substitute("dimension_numbers = #stablehlo.gather<offset_dims = [$0], "
                                 "collapsed_slice_dims = [$1], start_index_map = [$1], "
                                 "index_vector_dim = $2>, $3",
                                 absl::StrJoin(offsets, ", "), axis, index.shape.size(),
                                 Attribute("slice_sizes", sizes)));
  }

  Value View(const Node& node, const Value& stored) {
    if (node.starts.empty()) return stored;
    Value index = Constant(kI32, node.shape, node.starts[0]);
    for (size_t axis = 0; axis < node.shape.size(); ++axis) {
      index =
          Same("add",
               {index, Same("multiply", {Iota(node.shape, axis), Like(index, node.steps[axis])})});
    }
    return Gather(stored, index, 0, node.shape);
  }

  // The same elements as a SLICE's or a PAD's, from the first to the last.
  struct Forwards {
    Forwards(const Node& node, const Shape& part) : starts(node.starts), steps(node.steps) {
      for (int axis = 0; axis < std::ssize(steps); ++axis) {
        if (steps[axis] < 0) {
          reversed.push_back(axis);
          starts[axis] += (part[axis] - 1) * steps[axis];
          steps[axis] = -steps[axis];
        }
        limits.push_back(starts[axis] + (part[axis] - 1) * steps[axis] + 1);
      }
    }

    Shape starts;
    Shape steps;
    Shape limits;
    Axes reversed;
  };

  Value Slice(const Node& node, const Value& whole) {
    const Forwards place(node, node.shape);
    const Value part = Emit(
        "slice", {whole}, node.format, node.shape,
        absl::StrJoin({Attribute("start_indices", place.starts),
                       Attribute("limit_indices", place.limits), Attribute("strides", place.steps)},
                      ", "));
    return Same("reverse", {part}, Attribute("dimensions", place.reversed));
  }

  Value Pad(const Node& node, const Value& part, const Value& rest) {
    const Forwards place(node, part.shape);
    Shape after = node.shape;
    Shape between = place.steps;
    for (size_t axis = 0; axis < after.size(); ++axis) {
      after[axis] -= place.limits[axis];
      --between[axis];
    }
    const auto pad = [&](const Value& value) {
      return Emit("pad", {value, Constant(value.format, {}, 0)}, value.format, node.shape,
                  absl::StrJoin({Attribute("edge_padding_low", place.starts),
                                 Attribute("edge_padding_high", after),
                                 Attribute("interior_padding", between)},
                                ", "));
    };
    return Same("select",
                {pad(Constant(kBool, part.shape, 1)),
                 pad(Same("reverse", {part}, Attribute("dimensions", place.reversed))), rest});
  }

  Value Argsort(const Node& node, const Value& keys) {
    const Value places = Iota(node.shape, node.axes[0]);
    const std::string name = absl::StrCat("%", count_++);
    absl::SubstituteAndAppend(&body_,
                              "$0:2 = \"stablehlo.sort\"($1) ({\n"
                              "^bb0(%a: $2, %b: $2, %i: tensor<i32>, %j: tensor<i32>):\n"
                              "%c = \"stablehlo.compare\"(%a, %b) {comparison_direction = "
                              "#stablehlo<comparison_direction LT>} : ($2, $2) -> tensor<i1>\n"
                              "\"stablehlo.return\"(%c) : (tensor<i1>) -> ()\n"
                              "}) {dimension = $3 : i64, is_stable = true} : ($4) -> ($4)\n",
                              name, Listed({keys, places}, false), Value{"", keys.format}.Type(),
                              node.axes[0], Listed({keys, places}, true));
    return {name + "#1", kI32, node.shape};
  }

  Value Reduce(const Node& node, const Value& operand) {
    const Value initial = Constant(node.format, {}, IdentityBits(node.operation, node.format));
    return Emit("reduce", {operand, initial}, node.format, node.shape,
                Attribute("dimensions", node.axes),
                absl::Substitute("({\n^bb0(%a: $0, %b: $0):\n"
                                 "%c = \"stablehlo.$1\"(%a, %b) : ($0, $0) -> $0\n"
                                 "\"stablehlo.return\"(%c) : ($0) -> ()\n})",
                                 initial.Type(), NameOf(CombinerOf(node.operation))));
  }

  Value Multiply(const Node& node, const std::vector<Value>& operands) {
    const size_t rank = node.shape.size();
    const std::string batch =
        rank == 2
            ? ""
            : absl::Substitute("lhs_batching_dimensions = [$0], rhs_batching_dimensions = [$0], ",
                               absl::StrJoin(Counting(rank - 2), ", "));
    const Value sums =
        Emit("dot_general", operands, IsFloat(node.format) ? Computed(node.format) : node.format,
             node.shape,
             absl::Substitute(
                 "dot_dimension_numbers = #stablehlo.dot<$0lhs_contracting_dimensions = [$1], "
                 "rhs_contracting_dimensions = [$2]>, precision_config = [$3, $3]",
                 batch, rank - 1, rank - 2, "#stablehlo<precision HIGHEST>"));
    return Convert(sums, node.format);
  }

  // StableHLO rounds towards 0, and has other answers for a divisor of 0.
  Value Divide(const Node& node, const Value& a, const Value& b) {
    const Value zero = Like(a, 0);
    const Value rest = Same("remainder", {a, b});
    const Value behind =
        Same("and", {Compare("NE", rest, zero),
                     Same("xor", {Compare("LT", rest, zero), Compare("LT", b, zero)})});
    const Value result =
        node.operation == TENSOR_OPERATION_REMAINDER
            ? Same("select", {behind, Same("add", {rest, b}), rest})
            : Same("subtract", {Same("divide", {a, b}), Convert(behind, a.format)});
    return Same("select", {Compare("EQ", b, zero), zero, result});
  }

  // By squaring, for every bit of the exponent, which XLA's own does not do.
  Value IntegerPower(const Value& a, const Value& b) {
    const Value one = Like(a, 1);
    Value result = one;
    for (int bit = BitsIn(a.format) - 1; bit >= 0; --bit) {
      const Value odd = Same("and", {Same("shift_right_logical", {b, Like(b, bit)}), one});
      result = Same("multiply", {Same("multiply", {result, result}),
                                 Same("select", {Compare("EQ", odd, one), a, one})});
    }
    if (!IsSigned(a.format)) return result;
    const Value vanishes =
        Same("and", {Compare("LT", b, Like(b, 0)), Compare("NE", Same("abs", {a}), one)});
    return Same("select", {vanishes, Like(a, 0), result});
  }

  // A power of the base has a whole logarithm, which the product may miss.
  Value Logarithm(const Value& given, double base) {
    const Value x = Convert(given, Computed(given.format));
    const Value near =
        Same("multiply", {Same("log", {x}), Like(x, FloatBits(x.format, 1 / std::log(base)))});
    const Value whole = Same("round_nearest_even", {near});
    const Value power = Same("power", {Like(x, FloatBits(x.format, base)), whole});
    return Convert(Same("select", {Compare("EQ", power, x), whole, near}), given.format);
  }

  // XLA's own loses digits around -0.4.
  Value Log1p(const Value& x) {
    const Value far = Same("log", {Same("add", {x, Like(x, FloatBits(x.format, 1))})});
    return Same("select", {Compare("LT", x, Like(x, FloatBits(x.format, -0.25))), far,
                           Same("log_plus_one", {x})});
  }

  // As in integers.txt.
  Value Threefry(const Value& seed, const Value& counter) {
    const Value half = Like(seed, 32);
    const auto high = [&](const Value& value) {
      return Convert(Same("shift_right_logical", {value, half}), kU32);
    };
    std::array<Value, 3> keys = {Convert(seed, kU32), high(seed)};
    keys[2] = Same("xor", {Same("xor", {keys[0], keys[1]}), Like(keys[0], 0x1BD11BDA)});
    Value a = Same("add", {Convert(counter, kU32), keys[0]});
    Value b = Same("add", {high(counter), keys[1]});
    constexpr std::array kRotations = {13, 15, 26, 6, 17, 29, 16, 24};
    for (int round = 1; round <= 20; ++round) {
      const int by = kRotations[(round - 1) % 8];
      a = Same("add", {a, b});
      b = Same("xor", {a, Same("or", {Same("shift_left", {b, Like(b, by)}),
                                      Same("shift_right_logical", {b, Like(b, 32 - by)})})});
      if (round % 4 != 0) continue;
      a = Same("add", {a, keys[round / 4 % 3]});
      b = Same("add", {b, Same("add", {keys[(round / 4 + 1) % 3], Like(b, round / 4)})});
    }
    return Same("or", {Convert(a, kU64), Same("shift_left", {Convert(b, kU64), half})});
  }

  Value Elementwise(const Node& node, const std::vector<Value>& operands) {
    static const auto* const kRenamed = new std::map<Operation, std::string_view>{
        {TENSOR_OPERATION_EXP, "exponential"},
        {TENSOR_OPERATION_SIN, "sine"},
        {TENSOR_OPERATION_COS, "cosine"},
        {TENSOR_OPERATION_EQUAL, "EQ"},
        {TENSOR_OPERATION_NOT_EQUAL, "NE"},
        {TENSOR_OPERATION_LESS, "LT"},
        {TENSOR_OPERATION_LESS_EQUAL, "LE"},
        {TENSOR_OPERATION_ROUND, "round_nearest_even"},
        {TENSOR_OPERATION_EXPM1, "exponential_minus_one"}};
    const auto renamed = kRenamed->find(node.operation);
    const std::string name =
        renamed != kRenamed->end() ? std::string(renamed->second) : NameOf(node.operation);
    if (Compares(node.operation)) return Compare(name, operands[0], operands[1]);
    const bool is_unsigned = IsInteger(node.format) && !IsSigned(node.format);
    return node.operation == TENSOR_OPERATION_ABS && is_unsigned ? operands[0]
                                                                 : Same(name, operands);
  }

  Value Lower(const Node& node, const std::vector<Value>& operands) {
    const auto emit = [&](std::string_view name, std::string_view attributes = "") {
      return Emit(name, operands, node.format, node.shape, attributes);
    };
    switch (node.operation) {
      case TENSOR_OPERATION_INPUT:
        return View(node, operands[0]);
      case TENSOR_OPERATION_CONSTANT:
        return Constant(node.format, node.shape, node.bits);
      case TENSOR_OPERATION_IOTA:
        return Emit("reshape", {Iota({Elements(node.shape)}, 0)}, kI32, node.shape);
      case TENSOR_OPERATION_CAST:
        return Convert(operands[0], node.format);
      case TENSOR_OPERATION_FLOOR_DIVIDE:
      case TENSOR_OPERATION_REMAINDER:
        return IsFloat(node.format) ? emit("remainder") : Divide(node, operands[0], operands[1]);
      case TENSOR_OPERATION_BITCAST:
        return emit("bitcast_convert");
      case TENSOR_OPERATION_POWER:
        return IsFloat(node.format) ? emit("power") : IntegerPower(operands[0], operands[1]);
      case TENSOR_OPERATION_SHIFT_RIGHT:
        return emit(IsSigned(node.format) ? "shift_right_arithmetic" : "shift_right_logical");
      case TENSOR_OPERATION_LOG1P:
        return Log1p(operands[0]);
      case TENSOR_OPERATION_LOG2:
        return Logarithm(operands[0], 2);
      case TENSOR_OPERATION_LOG10:
        return Logarithm(operands[0], 10);
      case TENSOR_OPERATION_RANDOM:
        return Threefry(operands[0], operands[1]);
      case TENSOR_OPERATION_ARGSORT:
        return Argsort(node, operands[0]);
      case TENSOR_OPERATION_PAD:
        return Pad(node, operands[0], operands[1]);
      case TENSOR_OPERATION_PROD:
      case TENSOR_OPERATION_SUM:
      case TENSOR_OPERATION_MAX:
      case TENSOR_OPERATION_MIN:
        return Reduce(node, operands[0]);
      case TENSOR_OPERATION_MATMUL:
        return Multiply(node, operands);
      case TENSOR_OPERATION_RESHAPE:
        return emit("reshape");
      case TENSOR_OPERATION_BROADCAST:
        return emit("broadcast_in_dim",
                    Attribute("broadcast_dimensions", Counting(node.shape.size())));
      case TENSOR_OPERATION_TRANSPOSE:
        return emit("transpose", Attribute("permutation", node.axes));
      case TENSOR_OPERATION_SLICE:
        return Slice(node, operands[0]);
      case TENSOR_OPERATION_CONCATENATE:
        return emit("concatenate", absl::StrCat("dimension = ", node.axes[0], " : i64"));
      case TENSOR_OPERATION_GATHER:
        return Gather(operands[0], operands[1], node.axes[0], node.shape);
      default:
        return Elementwise(node, operands);
    }
  }

  std::string body_;
  int count_ = 0;
};

}  // namespace

std::string ToStableHlo(const Graph& graph) { return Lowering().Run(graph); }

}  // namespace acceld::compile::tensor
