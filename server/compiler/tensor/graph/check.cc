#include "server/compiler/tensor/graph/check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/status_macros.h"
#include "server/compiler/tensor/graph/formats.h"
#include "server/compiler/tensor/graph/functions.h"
#include "server/compiler/tensor/graph/sequences.h"
#include "server/compiler/tensor/graph/shape.h"
#include "server/compiler/tensor/graph/tensor.h"

namespace acceld::compile::tensor {
namespace {

using enum v1::TensorOperation;

constexpr int kMaxNodes = 16384;
// One sort can become thousands.
constexpr size_t kMaxComposedNodes = 1 << 19;
constexpr size_t kMaxBuffers = 1000;
constexpr size_t kMaxAxes = 8;
constexpr int64_t kMaxElements = INT32_MAX;

// Sets of number formats.
enum Kinds : uint8_t { kFloats = 1, kIntegers = 2, kBools = 4, kNumbers = 3, kBits = 6, kAll = 7 };

int KindOf(Format format) {
  if (IsFloat(format)) return kFloats;
  if (IsInteger(format)) return kIntegers;
  return format == kBool ? kBools : 0;
}

struct Signature {
  // -1 for one or more.
  int operands = 0;
  Kinds kinds = kAll;
  bool elementwise = false;
};

std::optional<Signature> SignatureOf(Operation operation) {
  static constexpr auto kRuns = std::to_array<std::tuple<Operation, Operation, Signature>>({
      {TENSOR_OPERATION_INPUT, TENSOR_OPERATION_IOTA, {0, kAll}},
      {TENSOR_OPERATION_CAST, TENSOR_OPERATION_CAST, {1, kAll}},
      {TENSOR_OPERATION_NEGATE, TENSOR_OPERATION_ABS, {1, kNumbers, true}},
      {TENSOR_OPERATION_NOT, TENSOR_OPERATION_NOT, {1, kBits, true}},
      {TENSOR_OPERATION_FLOOR, TENSOR_OPERATION_ATANH, {1, kFloats, true}},
      {TENSOR_OPERATION_BITCAST, TENSOR_OPERATION_BITCAST, {1, kNumbers}},
      {TENSOR_OPERATION_ADD, TENSOR_OPERATION_MULTIPLY, {2, kNumbers, true}},
      {TENSOR_OPERATION_DIVIDE, TENSOR_OPERATION_DIVIDE, {2, kFloats, true}},
      {TENSOR_OPERATION_POWER, TENSOR_OPERATION_REMAINDER, {2, kNumbers, true}},
      {TENSOR_OPERATION_MAXIMUM, TENSOR_OPERATION_MINIMUM, {2, kAll, true}},
      {TENSOR_OPERATION_AND, TENSOR_OPERATION_XOR, {2, kBits, true}},
      {TENSOR_OPERATION_EQUAL, TENSOR_OPERATION_LESS_EQUAL, {2, kAll, true}},
      {TENSOR_OPERATION_SHIFT_LEFT, TENSOR_OPERATION_SHIFT_RIGHT, {2, kIntegers, true}},
      {TENSOR_OPERATION_SELECT, TENSOR_OPERATION_SELECT, {3, kAll, true}},
      {TENSOR_OPERATION_ATAN2, TENSOR_OPERATION_LOGADDEXP, {2, kFloats, true}},
      {TENSOR_OPERATION_RANDOM, TENSOR_OPERATION_RANDOM, {2, kIntegers}},
      {TENSOR_OPERATION_SUM, TENSOR_OPERATION_SUM, {1, kNumbers}},
      {TENSOR_OPERATION_MEAN, TENSOR_OPERATION_MEAN, {1, kFloats}},
      {TENSOR_OPERATION_MAX, TENSOR_OPERATION_ARGMIN, {1, kAll}},
      {TENSOR_OPERATION_PROD, TENSOR_OPERATION_PROD, {1, kNumbers}},
      {TENSOR_OPERATION_MATMUL, TENSOR_OPERATION_MATMUL, {2, kNumbers}},
      {TENSOR_OPERATION_RESHAPE, TENSOR_OPERATION_SLICE, {1, kAll}},
      {TENSOR_OPERATION_CONCATENATE, TENSOR_OPERATION_CONCATENATE, {-1, kAll}},
      {TENSOR_OPERATION_GATHER, TENSOR_OPERATION_GATHER, {2, kAll}},
      {TENSOR_OPERATION_SCATTER, TENSOR_OPERATION_SCATTER, {3, kAll}},
      {TENSOR_OPERATION_PAD, TENSOR_OPERATION_PAD, {2, kAll}},
      {TENSOR_OPERATION_CUMULATIVE_SUM, TENSOR_OPERATION_CUMULATIVE_PROD, {1, kNumbers}},
      {TENSOR_OPERATION_SORT, TENSOR_OPERATION_ARGSORT, {1, kAll}},
      {TENSOR_OPERATION_SEARCHSORTED, TENSOR_OPERATION_SEARCHSORTED, {2, kAll}},
  });
  for (const auto& [first, last, signature] : kRuns) {
    if (first <= operation && operation <= last) return signature;
  }
  return std::nullopt;
}

// Even an empty shape's other lengths are bounded, so that no stride overflows.
absl::Status CheckShape(const Shape& shape) {
  if (shape.size() > kMaxAxes)
    return LimitExceeded("it has ", shape.size(), " axes; the limit is ", kMaxAxes);
  int64_t elements = 1;
  for (const int64_t length : shape) {
    elements *= std::clamp<int64_t>(length, 1, kMaxElements + 1);
    if (length < 0 || elements > kMaxElements) {
      return LimitExceeded("the shape ", FormatShape(shape), " has more than ", kMaxElements,
                           " elements");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Shape> Join(const Shape& a, const Shape& b) {
  const Shape joined = Joined(a, b);
  if (Broadcasts(a, joined) && Broadcasts(b, joined)) return joined;
  return InvalidArgument("the shapes ", FormatShape(a), " and ", FormatShape(b),
                         " do not broadcast");
}

absl::StatusOr<Axes> AxesOf(const v1::TensorNode& given, size_t rank) {
  Axes axes;
  for (const uint32_t axis : given.axes()) {
    if (axis >= rank) return InvalidArgument("there is no axis ", axis, " among ", rank);
    if (std::ranges::count(axes, axis) > 0) return InvalidArgument("axis ", axis, " comes twice");
    axes.push_back(static_cast<int>(axis));
  }
  return axes;
}

absl::StatusOr<uint64_t> BitsOf(const v1::TensorNode& given) {
  const Format format = given.number_format();
  double value = given.integer() != 0 ? static_cast<double>(given.integer()) : given.value();
  if (format == kF16) value = static_cast<double>(static_cast<_Float16>(value));
  const uint64_t bits = FloatBits(format, value);
  if (format == kBf16 && !std::isnan(value)) return (bits + 0x7FFF + (bits >> 16 & 1)) & ~0xFFFFU;
  if (IsFloat(format)) return bits;
  if (given.integer() != 0 && IsWide(format)) return given.integer();
  const auto least = static_cast<double>(static_cast<int64_t>(LeastBits(format)));
  const double beyond = static_cast<double>(GreatestBits(format)) + 1;
  if (value >= least && value < beyond && value == std::floor(value))
    return value < 0 ? static_cast<int64_t>(value) : static_cast<uint64_t>(value);
  return InvalidArgument(value, " is not a value of ", NameOf(format));
}

absl::Status CheckOperands(Operation operation, const Signature& signature,
                           std::vector<Tensor> operands) {
  if (signature.operands < 0 ? operands.empty() : std::ssize(operands) != signature.operands)
    return InvalidArgument("it cannot have ", operands.size(), " operands");
  if (operation == TENSOR_OPERATION_SELECT) {
    if (operands[0].format() != kBool) return InvalidArgument("its condition must be bool");
    operands.erase(operands.begin());
  } else if (operation == TENSOR_OPERATION_GATHER || operation == TENSOR_OPERATION_SCATTER) {
    if (!IsInteger(operands[1].format())) return InvalidArgument("its indices must be integers");
    operands.erase(operands.begin() + 1);
  }
  for (const Tensor& operand : operands) {
    const Format format = operand.format();
    if ((KindOf(format) & signature.kinds) == 0)
      return InvalidArgument("it does not take ", NameOf(format));
    if (format != operands[0].format()) {
      return InvalidArgument("its operands are ", NameOf(operands[0].format()), " and ",
                             NameOf(format), "; cast one");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> AddBroadcast(Tensor operand, const Shape& shape) {
  if (Broadcasts(operand.shape(), shape)) return operand.Broadcast(shape);
  return InvalidArgument(FormatShape(operand.shape()), " cannot become ", FormatShape(shape));
}

Tensor IndexResult(const v1::TensorNode& given, Tensor indices) {
  return given.number_format() == kI64 ? indices.Cast(kI64) : indices;
}

// The floats of 16 bits are accumulated in F32.
Tensor Widened(Tensor x) { return IsFloat(x.format()) ? x.Cast(Computed(x.format())) : x; }

absl::Status CheckView(const Node& input) {
  if (input.starts.empty() && input.steps.empty()) return absl::OkStatus();
  const auto is_small = [](int64_t value) {
    return value >= -kMaxElements && value <= kMaxElements;
  };
  if (input.starts.size() != 1 || input.steps.size() != input.shape.size() ||
      !is_small(input.starts[0]) || !std::ranges::all_of(input.steps, is_small)) {
    return InvalidArgument("a view takes one start and a step for each axis, none beyond ",
                           kMaxElements);
  }
  int64_t least = input.starts[0];
  for (size_t axis = 0; axis < input.shape.size(); ++axis)
    least += (input.shape[axis] - 1) * std::min<int64_t>(input.steps[axis], 0);
  if (least >= 0 || Elements(input.shape) == 0) return absl::OkStatus();
  return InvalidArgument("the view reaches element ", least, ", before its buffer");
}

absl::StatusOr<Tensor> AddSource(Graph& graph, const v1::TensorNode& given, const Shape& shape) {
  Node node{given.operation(), given.number_format(), shape};
  if (given.operation() == TENSOR_OPERATION_CONSTANT) {
    ASSIGN_OR_RETURN(node.bits, BitsOf(given));
    return Tensor::Append(graph, std::move(node));
  }
  if (given.operation() == TENSOR_OPERATION_IOTA)
    return Tensor::Append(graph, {TENSOR_OPERATION_IOTA, kI32, shape}).Cast(node.format);
  node.starts = {given.starts().begin(), given.starts().end()};
  node.steps = {given.steps().begin(), given.steps().end()};
  RETURN_IF_ERROR(CheckView(node));
  const Tensor input = Tensor::Append(graph, std::move(node));
  graph.inputs.push_back(input.index());
  RETURN_IF_ERROR(CheckShape(graph.StoredShape(input.index())));
  return input;
}

absl::StatusOr<Tensor> AddElementwise(Operation operation, const std::vector<Tensor>& operands) {
  Shape shape;
  for (const Tensor& operand : operands) {
    ASSIGN_OR_RETURN(shape, Join(shape, operand.shape()));
  }
  RETURN_IF_ERROR(CheckShape(shape));
  return Elementwise(operation, operands);
}

absl::StatusOr<Tensor> AddBitcast(Tensor operand, Format format) {
  if (format != kBool && SizeOf(format) == SizeOf(operand.format())) return operand.Bitcast(format);
  return InvalidArgument("the bits of ", NameOf(operand.format()), " cannot be ", NameOf(format));
}

absl::StatusOr<Tensor> AddRandom(const std::vector<Tensor>& operands, Format format) {
  if (operands[0].format() != kU64) return InvalidArgument("its seed and counter must be u64");
  if (format != kU64 && !IsFloat(format))
    return InvalidArgument("it gives u64 or a float, not ", NameOf(format));
  ASSIGN_OR_RETURN(const Tensor bits, AddElementwise(TENSOR_OPERATION_RANDOM, operands));
  return format == kU64 ? bits : UnitFraction(bits, format);
}

absl::StatusOr<Tensor> AddReduction(const v1::TensorNode& given, Tensor x, Axes axes) {
  std::ranges::sort(axes);
  const Operation operation = given.operation();
  const int64_t count = Elements(Pick(x.shape(), axes));
  Shape kept = x.shape();
  for (const int axis : axes) kept[axis] = 1;
  Tensor result = x;
  if (operation == TENSOR_OPERATION_SUM || operation == TENSOR_OPERATION_PROD) {
    result = Widened(x).Reduce(operation, axes).Cast(x.format());
  } else if (operation == TENSOR_OPERATION_MEAN) {
    result = (Widened(x).Reduce(TENSOR_OPERATION_SUM, axes) / count).Cast(x.format());
  } else if (count == 0) {
    return InvalidArgument("it has no answer over an empty axis of ", FormatShape(x.shape()));
  } else if (operation == TENSOR_OPERATION_ARGMAX) {
    result = IndexResult(given, ArgExtreme(TENSOR_OPERATION_MAX, x, axes));
  } else if (operation == TENSOR_OPERATION_ARGMIN) {
    result = IndexResult(given, ArgExtreme(TENSOR_OPERATION_MIN, x, axes));
  } else {
    result = x.Reduce(operation, axes);
  }
  return given.keep_axes() ? result.Reshape(kept) : result;
}

absl::StatusOr<Tensor> AddProduct(Tensor left, Tensor right) {
  const Shape a = left.shape();
  const Shape b = right.shape();
  if (a.size() < 2 || b.size() < 2 || a.back() != b.end()[-2])
    return InvalidArgument("it cannot multiply ", FormatShape(a), " by ", FormatShape(b));
  ASSIGN_OR_RETURN(const Shape batch, Join({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2}));
  const auto stack = [&](int64_t rows, int64_t columns) {
    Shape shape = batch;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  };
  const Shape result = stack(a.end()[-2], b.back());
  const Shape all_a = stack(a.end()[-2], a.back());
  const Shape all_b = stack(a.back(), b.back());
  for (const Shape* shape : {&result, &all_a, &all_b}) RETURN_IF_ERROR(CheckShape(*shape));
  return Tensor::Append(left.graph(),
                        {TENSOR_OPERATION_MATMUL,
                         left.format(),
                         result,
                         {left.Broadcast(all_a).index(), right.Broadcast(all_b).index()}});
}

// Gives `node` the starts and steps at which `part` lies in `whole`.
absl::Status Locate(const v1::TensorNode& given, const Shape& part, const Shape& whole,
                    Node& node) {
  Shape& starts = node.starts = {given.starts().begin(), given.starts().end()};
  Shape& steps = node.steps = {given.steps().begin(), given.steps().end()};
  if (node.operation == TENSOR_OPERATION_PAD && steps.empty()) steps.resize(whole.size(), 1);
  if (part.size() != whole.size() || starts.size() != whole.size() ||
      steps.size() != whole.size()) {
    return InvalidArgument("it takes a length, a start and a step for each of ", whole.size(),
                           " axes");
  }
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    if (part[axis] <= 1) steps[axis] = 1;
    if (part[axis] == 0) starts[axis] = 0;
    const auto is_inside = [&](__int128 index) { return index >= 0 && index < whole[axis]; };
    if (part[axis] > 0 && (steps[axis] == 0 || !is_inside(starts[axis]) ||
                           !is_inside(starts[axis] + __int128{steps[axis]} * (part[axis] - 1)))) {
      return InvalidArgument(part[axis], " elements from ", starts[axis], " on, ", steps[axis],
                             " apart, are no slice of axis ", axis, " of ", FormatShape(whole));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> AddSlice(const v1::TensorNode& given, const Shape& shape, Tensor whole) {
  Node node{TENSOR_OPERATION_SLICE, whole.format(), shape, {whole.index()}};
  RETURN_IF_ERROR(Locate(given, shape, whole.shape(), node));
  return Tensor::Append(whole.graph(), std::move(node));
}

absl::StatusOr<Tensor> AddPad(const v1::TensorNode& given, const Shape& shape, Tensor part,
                              Tensor rest) {
  ASSIGN_OR_RETURN(rest, AddBroadcast(rest, shape));
  Node node{TENSOR_OPERATION_PAD, part.format(), shape, {part.index(), rest.index()}};
  RETURN_IF_ERROR(Locate(given, part.shape(), shape, node));
  return Elements(part.shape()) == 0 ? rest : Tensor::Append(part.graph(), std::move(node));
}

absl::StatusOr<Tensor> AddConcatenation(const std::vector<Tensor>& operands, int axis) {
  const Shape first = operands[0].shape();
  Node node{TENSOR_OPERATION_CONCATENATE, operands[0].format(), first, {}, {axis}};
  node.shape[axis] = 0;
  for (const Tensor& operand : operands) {
    const Shape part = operand.shape();
    if (part.size() != first.size() || Without(part, {axis}) != Without(first, {axis})) {
      return InvalidArgument("it cannot join ", FormatShape(first), " and ", FormatShape(part),
                             " along axis ", axis);
    }
    node.shape[axis] += part[axis];
    node.operands.push_back(operand.index());
  }
  RETURN_IF_ERROR(CheckShape(node.shape));
  return Tensor::Append(operands[0].graph(), std::move(node));
}

// A GATHER or, with three operands, a SCATTER.
absl::StatusOr<Tensor> AddIndexing(const std::vector<Tensor>& operands, int axis) {
  const Tensor table = operands[0];
  const Shape shape = Gathered(table.shape(), operands[1].shape(), axis);
  RETURN_IF_ERROR(CheckShape(shape));
  if (operands.size() == 3) {
    ASSIGN_OR_RETURN(const Tensor updates, AddBroadcast(operands[2], shape));
    return Scatter(table, operands[1], updates, axis);
  }
  if (table.length(axis) == 0 && Elements(shape) > 0)
    return InvalidArgument("it cannot take from an empty axis");
  return table.Gather(operands[1], axis);
}

absl::StatusOr<Tensor> AddAlongAxis(const v1::TensorNode& given,
                                    const std::vector<Tensor>& operands, int axis) {
  const Tensor x = operands[0];
  switch (given.operation()) {
    case TENSOR_OPERATION_CONCATENATE:
      return AddConcatenation(operands, axis);
    case TENSOR_OPERATION_CUMULATIVE_SUM:
      return Scan(TENSOR_OPERATION_ADD, Widened(x), axis).Cast(x.format());
    case TENSOR_OPERATION_CUMULATIVE_PROD:
      return Scan(TENSOR_OPERATION_MULTIPLY, Widened(x), axis).Cast(x.format());
    case TENSOR_OPERATION_SORT:
      return Sort(x, axis, given.descending());
    case TENSOR_OPERATION_ARGSORT:
      return IndexResult(given, Argsort(x, axis, given.descending()));
    default:
      return AddIndexing(operands, axis);
  }
}

// Returns the node that stands for `given`.
absl::StatusOr<Tensor> AddNode(Graph& graph, const v1::TensorNode& given,
                               const std::vector<Tensor>& operands) {
  const Operation operation = given.operation();
  const auto signature = SignatureOf(operation);
  if (!signature) return InvalidArgument("there is no such operation");
  RETURN_IF_ERROR(CheckOperands(operation, *signature, operands));
  if (signature->elementwise) return AddElementwise(operation, operands);
  const Shape shape(given.shape().begin(), given.shape().end());
  RETURN_IF_ERROR(CheckShape(shape));
  const Format format = given.number_format();
  if ((operands.empty() || operation == TENSOR_OPERATION_CAST) && KindOf(format) == 0)
    return Unsupported("its format is ", NameOf(format), ", which is no number and not bool");
  if (operands.empty()) return AddSource(graph, given, shape);
  const Tensor x = operands[0];
  ASSIGN_OR_RETURN(const Axes axes, AxesOf(given, x.shape().size()));
  if (operation >= TENSOR_OPERATION_SUM && operation <= TENSOR_OPERATION_PROD)
    return AddReduction(given, x, axes);
  switch (operation) {
    case TENSOR_OPERATION_CAST:
      return x.Cast(format);
    case TENSOR_OPERATION_BITCAST:
      return AddBitcast(x, format);
    case TENSOR_OPERATION_RANDOM:
      return AddRandom(operands, format);
    case TENSOR_OPERATION_MATMUL:
      return AddProduct(x, operands[1]);
    case TENSOR_OPERATION_RESHAPE:
      if (Elements(shape) == Elements(x.shape())) return x.Reshape(shape);
      return InvalidArgument(FormatShape(x.shape()), " cannot become ", FormatShape(shape));
    case TENSOR_OPERATION_BROADCAST:
      return AddBroadcast(x, shape);
    case TENSOR_OPERATION_TRANSPOSE:
      if (axes.size() != x.shape().size()) return InvalidArgument("it must name each axis");
      return Tensor::Append(graph,
                            {operation, x.format(), Pick(x.shape(), axes), {x.index()}, axes});
    case TENSOR_OPERATION_SLICE:
      return AddSlice(given, shape, x);
    case TENSOR_OPERATION_PAD:
      return AddPad(given, shape, x, operands[1]);
    case TENSOR_OPERATION_SEARCHSORTED:
      if (x.shape().size() != 1) return InvalidArgument("what it searches must have one axis");
      return IndexResult(given, SearchSorted(x, operands[1], given.right()));
    default:
      if (axes.size() != 1) return InvalidArgument("it takes one axis");
      return AddAlongAxis(given, operands, axes[0]);
  }
}

absl::Status AddUpdate(Graph& graph, const v1::TensorProgram& program,
                       const v1::TensorUpdate& update, const std::vector<Tensor>& places) {
  if (std::max(update.input(), update.value()) >= places.size())
    return InvalidArgument("there are only ", places.size(), " nodes");
  const v1::TensorNode& given = program.nodes(static_cast<int>(update.input()));
  if (given.operation() != TENSOR_OPERATION_INPUT || !given.starts().empty())
    return InvalidArgument("it is not an input without `starts` and `steps`");
  const Tensor input = places[update.input()];
  const Tensor value = places[update.value()];
  if (value.shape() != input.shape() || value.format() != input.format()) {
    return InvalidArgument("it has ", FormatShape(input.shape()), " of ", NameOf(input.format()),
                           ", and its value ", FormatShape(value.shape()), " of ",
                           NameOf(value.format()));
  }
  const auto position =
      static_cast<int>(std::ranges::find(graph.inputs, input.index()) - graph.inputs.begin());
  if (std::ranges::count(graph.updated, position) > 0) return InvalidArgument("it comes twice");
  graph.updated.push_back(position);
  graph.outputs.push_back(value.index());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Graph> Check(const v1::TensorProgram& program, bool has_sorts) {
  if (program.nodes_size() > kMaxNodes)
    return LimitExceeded("it has ", program.nodes_size(), " nodes; the limit is ", kMaxNodes);
  Graph graph{.has_sorts = has_sorts};
  std::vector<Tensor> places;
  const auto find = [&](const auto& indices) -> absl::StatusOr<std::vector<Tensor>> {
    if (indices.size() > kMaxNodes)
      return LimitExceeded("it names more than ", kMaxNodes, " nodes");
    std::vector<Tensor> found;
    for (const uint32_t index : indices) {
      if (index >= places.size()) return InvalidArgument("there is no earlier node ", index);
      found.push_back(places[index]);
    }
    return found;
  };
  for (const v1::TensorNode& node : program.nodes()) {
    const auto operands = find(node.operands());
    const auto place = operands.ok() ? AddNode(graph, node, *operands) : operands.status();
    if (!place.ok()) {
      return WithContext(place.status(),
                         absl::StrCat("node ", places.size(), " (", NameOf(node.operation()), ")"));
    }
    if (graph.nodes.size() > kMaxComposedNodes) {
      return LimitExceeded("its first ", places.size() + 1, " nodes make more than ",
                           kMaxComposedNodes, " basic operations; split it");
    }
    places.push_back(program.unfused() ? place->Stored() : *place);
  }
  ASSIGN_OR_RETURN(const std::vector<Tensor> outputs, find(program.outputs()));
  for (const Tensor& output : outputs) graph.outputs.push_back(output.index());
  if (graph.inputs.size() + graph.outputs.size() + program.updates_size() > kMaxBuffers)
    return LimitExceeded("it has more than ", kMaxBuffers, " inputs and outputs");
  for (const v1::TensorUpdate& update : program.updates()) {
    RETURN_IF_ERROR(WithContext(AddUpdate(graph, program, update, places),
                                absl::StrCat("cannot update node ", update.input())));
  }
  if (graph.outputs.empty()) return InvalidArgument("it has no outputs");
  return graph;
}

absl::Status CheckF64(const Graph& graph, const v1::Device& device, v1::KernelFormat language) {
  const auto has = [&](Format format) {
    return std::ranges::count(device.number_formats(), format) > 0;
  };
  // WGSL reaches the bits of an f64 only through a u64.
  if (has(kF64) && (language != v1::KERNEL_FORMAT_WGSL || has(kU64))) return absl::OkStatus();
  const std::vector<int> uses = graph.Uses();
  for (size_t node = 0; node < uses.size(); ++node) {
    if (uses[node] > 0 && graph.nodes[node].format == kF64)
      return Unsupported("the device cannot compute in f64; use f32, or another device");
  }
  return absl::OkStatus();
}

}  // namespace acceld::compile::tensor
