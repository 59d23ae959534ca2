#include "server/compile/tensor/graph.h"

#include <bit>
#include <cmath>

#include "base/errors.h"
#include "base/names.h"
#include "base/status_macros.h"

namespace acceld::compile::tensor {
namespace {

using enum v1::TensorOperation;

constexpr int kMaxNodes = 16384;
constexpr size_t kMaxBuffers = 1000;
constexpr size_t kMaxAxes = 8;
constexpr int64_t kMaxElements = INT32_MAX;

// Sets of number formats.
enum Kinds : uint8_t { kFloats = 1, kIntegers = 2, kBools = 4, kNumbers = 3, kBits = 6, kAll = 7 };

int KindOf(Format format) {
  if (format == kF32 || format == kF16 || format == kBf16) return kFloats;
  if (format == kI32 || format == kU32) return kIntegers;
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
      {TENSOR_OPERATION_FLOOR, TENSOR_OPERATION_ERF, {1, kFloats, true}},
      {TENSOR_OPERATION_ADD, TENSOR_OPERATION_MULTIPLY, {2, kNumbers, true}},
      {TENSOR_OPERATION_DIVIDE, TENSOR_OPERATION_POWER, {2, kFloats, true}},
      {TENSOR_OPERATION_FLOOR_DIVIDE, TENSOR_OPERATION_REMAINDER, {2, kIntegers, true}},
      {TENSOR_OPERATION_MAXIMUM, TENSOR_OPERATION_MINIMUM, {2, kAll, true}},
      {TENSOR_OPERATION_AND, TENSOR_OPERATION_XOR, {2, kBits, true}},
      {TENSOR_OPERATION_EQUAL, TENSOR_OPERATION_LESS_EQUAL, {2, kAll, true}},
      {TENSOR_OPERATION_SELECT, TENSOR_OPERATION_SELECT, {3, kAll, true}},
      {TENSOR_OPERATION_SUM, TENSOR_OPERATION_SUM, {1, kNumbers}},
      {TENSOR_OPERATION_MEAN, TENSOR_OPERATION_MEAN, {1, kFloats}},
      {TENSOR_OPERATION_MAX, TENSOR_OPERATION_ARGMAX, {1, kAll}},
      {TENSOR_OPERATION_MATMUL, TENSOR_OPERATION_MATMUL, {2, kNumbers}},
      {TENSOR_OPERATION_RESHAPE, TENSOR_OPERATION_SLICE, {1, kAll}},
      {TENSOR_OPERATION_CONCATENATE, TENSOR_OPERATION_CONCATENATE, {-1, kAll}},
      {TENSOR_OPERATION_GATHER, TENSOR_OPERATION_GATHER, {2, kAll}},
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

absl::StatusOr<Shape> Join(Shape a, Shape b) {
  const std::string both = FormatShape(a) + " and " + FormatShape(b);
  if (a.size() < b.size()) std::swap(a, b);
  b.insert(b.begin(), a.size() - b.size(), 1);
  for (size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis] == 1) a[axis] = b[axis];
    if (b[axis] != 1 && b[axis] != a[axis])
      return InvalidArgument("the shapes ", both, " do not broadcast");
  }
  return a;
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

absl::StatusOr<uint32_t> BitsOf(double value, Format format) {
  if (format == kF16) value = static_cast<double>(static_cast<_Float16>(value));
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
  if (format == kBf16 && !std::isnan(value)) return (bits + 0x7FFF + (bits >> 16 & 1)) & ~0xFFFFU;
  if (KindOf(format) == kFloats) return bits;
  const double least = format == kI32 ? INT32_MIN : 0;
  const double most = format == kBool ? 1 : format == kI32 ? double{INT32_MAX} : UINT32_MAX;
  if (value >= least && value <= most && value == std::floor(value))
    return static_cast<int64_t>(value);
  return InvalidArgument(value, " is not a value of ", NameOf(format));
}

class Checker {
 public:
  // Returns the node that stands for `given`.
  absl::StatusOr<int> Add(const v1::TensorNode& given, const std::vector<int>& operands) {
    const Operation operation = given.operation();
    const auto signature = SignatureOf(operation);
    if (!signature) return InvalidArgument("there is no such operation");
    RETURN_IF_ERROR(CheckOperands(operation, *signature, operands));
    if (signature->elementwise) return AddElementwise(operation, operands);
    const Shape shape(given.shape().begin(), given.shape().end());
    RETURN_IF_ERROR(CheckShape(shape));
    if ((operands.empty() || operation == TENSOR_OPERATION_CAST) &&
        KindOf(given.number_format()) == 0) {
      return Unsupported("its format is ", NameOf(given.number_format()),
                         "; tensors are f32, f16, bf16, i32, u32 or bool");
    }
    if (operands.empty()) return AddSource(given, shape);
    const int first = operands[0];
    ASSIGN_OR_RETURN(const Axes axes, AxesOf(given, at(first).shape.size()));
    switch (operation) {
      case TENSOR_OPERATION_CAST:
        return Cast(first, given.number_format());
      case TENSOR_OPERATION_MATMUL:
        return AddProduct(first, operands[1]);
      case TENSOR_OPERATION_RESHAPE:
        if (Elements(shape) == Elements(at(first).shape)) return Reshape(first, shape);
        return InvalidArgument(FormatShape(at(first).shape), " cannot become ", FormatShape(shape));
      case TENSOR_OPERATION_BROADCAST:
        if (const auto joined = Join(at(first).shape, shape); joined.ok() && *joined == shape)
          return Broadcast(first, shape);
        return InvalidArgument(FormatShape(at(first).shape), " cannot become ", FormatShape(shape));
      case TENSOR_OPERATION_TRANSPOSE:
        if (axes.size() != at(first).shape.size()) return InvalidArgument("it must name each axis");
        return Append({operation, at(first).format, Pick(at(first).shape, axes), {first}, axes});
      case TENSOR_OPERATION_SLICE:
        return AddSlice(given, shape, first);
      case TENSOR_OPERATION_CONCATENATE:
      case TENSOR_OPERATION_GATHER:
        if (axes.size() != 1) return InvalidArgument("it takes one axis");
        return operation == TENSOR_OPERATION_GATHER ? AddGather(first, operands[1], axes[0])
                                                    : AddConcatenation(operands, axes[0]);
      default:
        return AddReduction(given, first, axes);
    }
  }

  Graph& graph() { return graph_; }

 private:
  // A copy, since nodes move as the graph grows.
  Node at(int node) const { return graph_.nodes[node]; }

  int Append(Node node) {
    graph_.nodes.push_back(std::move(node));
    return static_cast<int>(graph_.nodes.size()) - 1;
  }

  int Cast(int node, Format format) {
    if (at(node).format == format) return node;
    return Append({TENSOR_OPERATION_CAST, format, at(node).shape, {node}});
  }

  int Reshape(int node, const Shape& shape) {
    if (at(node).shape == shape) return node;
    return Append({TENSOR_OPERATION_RESHAPE, at(node).format, shape, {node}});
  }

  int Broadcast(int node, const Shape& shape) {
    Shape padded = at(node).shape;
    padded.insert(padded.begin(), shape.size() - padded.size(), 1);
    node = Reshape(node, padded);
    if (padded == shape) return node;
    return Append({TENSOR_OPERATION_BROADCAST, at(node).format, shape, {node}});
  }

  int Constant(Format format, const Shape& shape, uint32_t bits) {
    return Append(
        {.operation = TENSOR_OPERATION_CONSTANT, .format = format, .shape = shape, .bits = bits});
  }

  // The operands have one shape.
  int Apply(Operation operation, const std::vector<int>& operands) {
    const bool compares =
        operation >= TENSOR_OPERATION_EQUAL && operation <= TENSOR_OPERATION_LESS_EQUAL;
    const Node last = at(operands.back());
    return Append({operation, compares ? kBool : last.format, last.shape, operands});
  }

  int Reduce(Operation operation, int node, const Axes& axes) {
    return Append({operation, at(node).format, Without(at(node).shape, axes), {node}, axes});
  }

  absl::Status CheckOperands(Operation operation, const Signature& signature,
                             std::span<const int> operands) const {
    if (signature.operands < 0 ? operands.empty() : std::ssize(operands) != signature.operands)
      return InvalidArgument("it cannot have ", operands.size(), " operands");
    if (operation == TENSOR_OPERATION_SELECT) {
      if (at(operands[0]).format != kBool) return InvalidArgument("its condition must be bool");
      operands = operands.subspan(1);
    } else if (operation == TENSOR_OPERATION_GATHER) {
      if (KindOf(at(operands[1]).format) != kIntegers)
        return InvalidArgument("its indices must be i32 or u32");
      operands = operands.first(1);
    }
    for (const int operand : operands) {
      const Format format = at(operand).format;
      if ((KindOf(format) & signature.kinds) == 0)
        return InvalidArgument("it does not take ", NameOf(format));
      if (format != at(operands[0]).format) {
        return InvalidArgument("its operands are ", NameOf(at(operands[0]).format), " and ",
                               NameOf(format), "; cast one");
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<int> AddSource(const v1::TensorNode& given, const Shape& shape) {
    const Format format = given.number_format();
    if (given.operation() == TENSOR_OPERATION_CONSTANT) {
      ASSIGN_OR_RETURN(const uint32_t bits, BitsOf(given.value(), format));
      return Constant(format, shape, bits);
    }
    if (given.operation() == TENSOR_OPERATION_IOTA)
      return Cast(Append({TENSOR_OPERATION_IOTA, kI32, shape}), format);
    Node input{.operation = TENSOR_OPERATION_INPUT,
               .format = format,
               .shape = shape,
               .starts = {given.starts().begin(), given.starts().end()},
               .steps = {given.steps().begin(), given.steps().end()}};
    const auto is_small = [](int64_t value) { return value >= 0 && value <= kMaxElements; };
    if ((!input.starts.empty() || !input.steps.empty()) &&
        (input.starts.size() != 1 || input.steps.size() != shape.size() ||
         !is_small(input.starts[0]) || !std::ranges::all_of(input.steps, is_small))) {
      return InvalidArgument("a view takes one start and a step for each axis, none negative");
    }
    graph_.inputs.push_back(Append(std::move(input)));
    RETURN_IF_ERROR(CheckShape(graph_.StoredShape(graph_.inputs.back())));
    return graph_.inputs.back();
  }

  absl::StatusOr<int> AddElementwise(Operation operation, std::vector<int> operands) {
    Shape shape;
    for (const int operand : operands) {
      ASSIGN_OR_RETURN(shape, Join(shape, at(operand).shape));
    }
    RETURN_IF_ERROR(CheckShape(shape));
    for (int& operand : operands) operand = Broadcast(operand, shape);
    return Apply(operation, operands);
  }

  // The least index at which the operand is its maximum, or NaN.
  int Argmax(int operand, const Axes& axes, const Shape& kept) {
    const Shape shape = at(operand).shape;
    const int most = Broadcast(Reshape(Reduce(TENSOR_OPERATION_MAX, operand, axes), kept), shape);
    int found = Apply(TENSOR_OPERATION_EQUAL, {operand, most});
    if (KindOf(at(operand).format) == kFloats) {
      found = Apply(TENSOR_OPERATION_OR,
                    {found, Apply(TENSOR_OPERATION_NOT_EQUAL, {operand, operand})});
    }
    Shape counted(shape.size(), 1);
    for (const int axis : axes) counted[axis] = shape[axis];
    const int index = Broadcast(Append({TENSOR_OPERATION_IOTA, kI32, counted}), shape);
    return Reduce(TENSOR_OPERATION_MIN,
                  Apply(TENSOR_OPERATION_SELECT, {found, index, Constant(kI32, shape, INT32_MAX)}),
                  axes);
  }

  absl::StatusOr<int> AddReduction(const v1::TensorNode& given, int operand, Axes axes) {
    std::ranges::sort(axes);
    const Operation operation = given.operation();
    const Node source = at(operand);
    const int64_t count = Elements(Pick(source.shape, axes));
    Shape kept = source.shape;
    for (const int axis : axes) kept[axis] = 1;
    int result = 0;
    if (operation == TENSOR_OPERATION_SUM || operation == TENSOR_OPERATION_MEAN) {
      const bool is_float = KindOf(source.format) == kFloats;
      result = Reduce(TENSOR_OPERATION_SUM, is_float ? Cast(operand, kF32) : operand, axes);
      if (operation == TENSOR_OPERATION_MEAN) {
        const auto divisor = std::bit_cast<uint32_t>(static_cast<float>(count));
        result =
            Apply(TENSOR_OPERATION_DIVIDE, {result, Constant(kF32, at(result).shape, divisor)});
      }
      result = Cast(result, source.format);
    } else if (count == 0) {
      return InvalidArgument("it has no answer over an empty axis of ", FormatShape(source.shape));
    } else {
      result = operation == TENSOR_OPERATION_ARGMAX ? Argmax(operand, axes, kept)
                                                    : Reduce(operation, operand, axes);
    }
    return given.keep_axes() ? Reshape(result, kept) : result;
  }

  absl::StatusOr<int> AddProduct(int left, int right) {
    const Shape a = at(left).shape;
    const Shape b = at(right).shape;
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
    return Append({TENSOR_OPERATION_MATMUL,
                   at(left).format,
                   result,
                   {Broadcast(left, all_a), Broadcast(right, all_b)}});
  }

  absl::StatusOr<int> AddSlice(const v1::TensorNode& given, const Shape& shape, int operand) {
    const Shape whole = at(operand).shape;
    Shape starts(given.starts().begin(), given.starts().end());
    Shape steps(given.steps().begin(), given.steps().end());
    if (shape.size() != whole.size() || starts.size() != whole.size() ||
        steps.size() != whole.size()) {
      return InvalidArgument("it takes a length, a start and a step for each of ", whole.size(),
                             " axes");
    }
    for (size_t axis = 0; axis < whole.size(); ++axis) {
      if (shape[axis] <= 1) steps[axis] = 1;
      if (shape[axis] == 0) starts[axis] = 0;
      const auto is_inside = [&](__int128 index) { return index >= 0 && index < whole[axis]; };
      if (shape[axis] > 0 &&
          (steps[axis] == 0 || !is_inside(starts[axis]) ||
           !is_inside(starts[axis] + __int128{steps[axis]} * (shape[axis] - 1)))) {
        return InvalidArgument(shape[axis], " elements from ", starts[axis], " on, ", steps[axis],
                               " apart, are no slice of axis ", axis, " of ", FormatShape(whole));
      }
    }
    return Append(
        {TENSOR_OPERATION_SLICE, at(operand).format, shape, {operand}, {}, starts, steps});
  }

  absl::StatusOr<int> AddConcatenation(const std::vector<int>& operands, int axis) {
    const Shape first = at(operands[0]).shape;
    Shape shape = first;
    shape[axis] = 0;
    for (const int operand : operands) {
      const Shape part = at(operand).shape;
      if (part.size() != first.size() || Without(part, {axis}) != Without(first, {axis})) {
        return InvalidArgument("it cannot join ", FormatShape(first), " and ", FormatShape(part),
                               " along axis ", axis);
      }
      shape[axis] += part[axis];
    }
    RETURN_IF_ERROR(CheckShape(shape));
    return Append({TENSOR_OPERATION_CONCATENATE, at(operands[0]).format, shape, operands, {axis}});
  }

  absl::StatusOr<int> AddGather(int table, int indices, int axis) {
    Shape shape = Without(at(table).shape, {axis});
    const Shape inserted = at(indices).shape;
    shape.insert(shape.begin() + axis, inserted.begin(), inserted.end());
    RETURN_IF_ERROR(CheckShape(shape));
    if (at(table).shape[axis] == 0 && Elements(shape) > 0)
      return InvalidArgument("it cannot take from an empty axis");
    return Append({TENSOR_OPERATION_GATHER, at(table).format, shape, {table, indices}, {axis}});
  }

  Graph graph_;
};

}  // namespace

Shape Graph::StoredShape(int input) const {
  const Node& node = nodes[input];
  if (node.starts.empty() || Elements(node.shape) == 0) return node.shape;
  int64_t last = node.starts[0];
  for (size_t axis = 0; axis < node.shape.size(); ++axis)
    last += (node.shape[axis] - 1) * node.steps[axis];
  return {last + 1};
}

std::vector<int> Graph::Uses() const {
  std::vector<int> uses(nodes.size());
  for (const int output : outputs) ++uses[output];
  for (size_t node = nodes.size(); node-- > 0;) {
    if (uses[node] == 0) continue;
    for (const int operand : nodes[node].operands) ++uses[operand];
  }
  return uses;
}

v1::Kernel Graph::Layout() const {
  v1::Kernel kernel;
  kernel.set_name("main");
  kernel.set_whole_device(true);
  const auto add = [&](const std::string& name, Format format, const Shape& shape, bool read_only) {
    v1::Binding& binding = *kernel.add_bindings();
    binding.set_name(name);
    binding.set_type(v1::Binding::TYPE_STORAGE);
    binding.set_binding(kernel.bindings_size() - 1);
    binding.set_min_bytes(Elements(shape) * SizeOf(format));
    binding.set_read_only(read_only);
    binding.set_number_format(format);
    binding.set_element_format(format);
    binding.mutable_shape()->Assign(shape.begin(), shape.end());
  };
  for (int i = 0; const int node : inputs)
    add(absl::StrCat("input ", i++), nodes[node].format, StoredShape(node), true);
  for (int i = 0; const int node : outputs)
    add(absl::StrCat("output ", i++), nodes[node].format, nodes[node].shape, false);
  return kernel;
}

absl::StatusOr<Graph> Check(const v1::TensorProgram& program) {
  if (program.nodes_size() > kMaxNodes)
    return LimitExceeded("it has ", program.nodes_size(), " nodes; the limit is ", kMaxNodes);
  Checker checker;
  std::vector<int> places;
  const auto find = [&](const auto& indices) -> absl::StatusOr<std::vector<int>> {
    if (indices.size() > kMaxNodes)
      return LimitExceeded("it names more than ", kMaxNodes, " nodes");
    std::vector<int> found;
    for (const uint32_t index : indices) {
      if (index >= places.size()) return InvalidArgument("there is no earlier node ", index);
      found.push_back(places[index]);
    }
    return found;
  };
  for (const v1::TensorNode& node : program.nodes()) {
    const auto operands = find(node.operands());
    const auto place = operands.ok() ? checker.Add(node, *operands) : operands.status();
    if (!place.ok()) {
      return WithContext(place.status(),
                         absl::StrCat("node ", places.size(), " (", NameOf(node.operation()), ")"));
    }
    places.push_back(*place);
  }
  Graph& graph = checker.graph();
  ASSIGN_OR_RETURN(graph.outputs, find(program.outputs()));
  if (graph.outputs.empty()) return InvalidArgument("it has no outputs");
  if (graph.inputs.size() + graph.outputs.size() > kMaxBuffers)
    return LimitExceeded("it has more than ", kMaxBuffers, " inputs and outputs");
  return std::move(graph);
}

}  // namespace acceld::compile::tensor
