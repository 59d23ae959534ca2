#include "server/compiler/tensor/plan/plan.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <ranges>
#include <utility>

#include "acceld/v1/program.pb.h"
#include "acceld/v1/tensor.pb.h"
#include "base/api/names.h"
#include "server/compiler/tensor/plan/attention.h"
#include "server/compiler/tensor/plan/gemm.h"
#include "server/compiler/tensor/plan/updates.h"
#include "server/compiler/tensor/plan/workspace.h"

namespace acceld::compile::tensor {
namespace {

// These bound a kernel's text and its parameters, of which OpenCL promises only 1 KiB.
constexpr int kMaxTerms = 96;
constexpr int kMaxPlaces = 14;
constexpr int kMaxReductions = 5;
// A node with several users that reads more buffers than this is computed only once.
constexpr size_t kMaxRereadBuffers = 4;
// A row is one workgroup's, so a few long ones would leave the device idle. And lavapipe ends a
// thread's loops after 65,535 iterations in all.
constexpr int64_t kLongRow = 1 << 15;
constexpr int64_t kFewRows = 256;
constexpr int64_t kLongestRow = 1 << 19;
// Below this many elements, a GPU multiplies a matrix and a vector sooner in a kernel that also
// does what follows, and that a graph can hold, than through its library.
constexpr int64_t kLargeMatrix = 1 << 23;
// Up to this many, long sums on every core are quicker than a processor's library on one.
constexpr int64_t kFewResults = 64;

// Whether each element takes a loop, which must then stay out of the long ones over rows.
bool HasLoop(const Node& node) {
  return node.operation ==
         (IsFloat(node.format) ? v1::TENSOR_OPERATION_REMAINDER : v1::TENSOR_OPERATION_POWER);
}

class Planner {
 public:
  Planner(const Graph& graph, const Target& target) : graph_(graph), target_(target) {
    const v1::Kernel layout = graph.Layout();
    for (const v1::Binding& binding : layout.bindings())
      plan_.places.push_back({static_cast<int>(binding.binding()), 0, binding.min_bytes()});
    plan_.workspace_binding = layout.bindings_size();
    const size_t plain = graph.outputs.size() - graph.updated.size();
    for (size_t i = 0; i < graph.outputs.size(); ++i) {
      const auto place = static_cast<int>(graph.inputs.size() + i);
      if (i < plain) {
        unwritten_.emplace(graph.outputs[i], place);
      } else {
        updates_.emplace(graph.outputs[i], graph.updated[i - plain]);
        plan_.places[graph.updated[i - plain]].binding = place;
      }
    }
    if (target.attention_panels > 0) attention_ = FindAttention(graph, target.attention_panels);
  }

  Plan Run() && {
    std::vector<int> uses = graph_.Uses();
    for (const auto& [result, pattern] : attention_) {
      for (const int node : pattern.inner) uses[node] = 0;
    }
    values_.resize(graph_.nodes.size());
    for (int node = 0; node < std::ssize(graph_.nodes); ++node) {
      if (uses[node] == 0) continue;
      values_[node] = Lower(node);
      while (unwritten_.contains(node)) values_[node] = Store(values_[node], BufferFor(node));
      const Node& done = graph_.nodes[node];
      const bool is_reread = uses[node] > 1 && values_[node].Buffers().size() > kMaxRereadBuffers;
      const bool is_stored = done.stored || (updates_.contains(node) && uses[node] > 1);
      if (values_[node].terms.size() > 1 && (is_stored || HasLoop(done) || is_reread)) Settle(node);
      // Settle looks through a broadcast.
      if (done.operation == TENSOR_OPERATION_BROADCAST) continue;
      for (const int operand : done.operands) {
        if (--uses[operand] == 0) values_[operand] = {};
      }
    }
    Update();
    PlaceTemporaries(plan_, target_.alignment);
    return std::move(plan_);
  }

 private:
  using enum v1::TensorOperation;

  int Temporary(Format format, const Shape& shape) {
    plan_.places.push_back(
        {plan_.workspace_binding, 0, static_cast<uint64_t>(Elements(shape)) * SizeOf(format)});
    return static_cast<int>(plan_.places.size()) - 1;
  }

  int BufferFor(int node) {
    const auto output = unwritten_.find(node);
    if (output != unwritten_.end()) return unwritten_.extract(output).mapped();
    return Temporary(graph_.nodes[node].format, graph_.nodes[node].shape);
  }

  // Returns the view of what it has written.
  Expression Store(const Expression& value, int buffer) {
    if (Elements(value.shape) == 0) return value;
    Expression view =
        Expression::Dense(Term::Kind::kLoad, value.root().format, value.shape, buffer);
    plan_.steps.emplace_back(Fused{value.Stored(view.root())});
    return view;
  }

  Expression Copy(const Expression& value) {
    return Store(value, Temporary(value.root().format, value.shape));
  }

  // Makes its value a view, through a step of its own if need be.
  const Expression& Settle(int node) {
    int source = node;
    while (graph_.nodes[source].operation == TENSOR_OPERATION_BROADCAST)
      source = graph_.nodes[source].operands[0];
    if (values_[node].is_view()) return values_[node];
    if (!values_[source].is_view()) values_[source] = Copy(values_[source]);
    return values_[node] = values_[source].Broadcast(graph_.nodes[node].shape);
  }

  bool Fits(const Expression& value) const {
    const auto spread = value.Spread();
    const auto agrees = [&](const Term& term) {
      return term.kind != Term::Kind::kReduce || value.SpreadOf(term) == spread;
    };
    const auto takes_two_words = [](const Term& term) {
      return term.kind == Term::Kind::kConstant && IsWide(term.format);
    };
    return std::ssize(value.terms) + std::ranges::count_if(value.terms, takes_two_words) <=
               kMaxTerms &&
           value.Count(Term::Kind::kLoad) + value.Count(Term::Kind::kIndex) <= kMaxPlaces &&
           value.Count(Term::Kind::kReduce) <= kMaxReductions &&
           std::ssize(value.Buffers()) < target_.max_buffers &&
           std::ranges::all_of(value.terms, agrees);
  }

  // Also what a reduction or a product of no elements gives.
  Expression Constant(int index) const {
    const Node& node = graph_.nodes[index];
    Expression value = Expression::Dense(Term::Kind::kConstant, node.format, node.shape, index);
    value.terms[0].bits = node.operation == TENSOR_OPERATION_CONSTANT
                              ? node.bits
                              : IdentityBits(node.operation, node.format);
    return value;
  }

  Expression Lower(int index) {
    const Node& node = graph_.nodes[index];
    if (Elements(node.shape) == 0) return Constant(index);
    if (attention_.contains(index)) return Attend(index);
    const int first = node.operands.empty() ? 0 : node.operands[0];
    switch (node.operation) {
      case TENSOR_OPERATION_INPUT:
        return Input(index);
      case TENSOR_OPERATION_CONSTANT:
        return Constant(index);
      case TENSOR_OPERATION_IOTA:
        return Expression::Dense(Term::Kind::kIndex, node.format, node.shape);
      case TENSOR_OPERATION_RESHAPE:
        return Reshape(first, node.shape);
      case TENSOR_OPERATION_BROADCAST:
        return Broadcast(first, node.shape);
      case TENSOR_OPERATION_TRANSPOSE:
        return values_[first].Transposed(node.axes);
      case TENSOR_OPERATION_SLICE:
        return values_[first].Sliced(node.shape, node.starts, node.steps);
      case TENSOR_OPERATION_CONCATENATE:
        return Concatenate(index);
      case TENSOR_OPERATION_GATHER:
        return Gather(node);
      case TENSOR_OPERATION_PAD:
        return Pad(index);
      case TENSOR_OPERATION_SCATTER:
        return Scatter(index);
      case TENSOR_OPERATION_SUM:
      case TENSOR_OPERATION_PROD:
      case TENSOR_OPERATION_MAX:
      case TENSOR_OPERATION_MIN:
        return Elements(values_[first].shape) == 0 ? Constant(index) : Reduce(node);
      case TENSOR_OPERATION_MATMUL:
        return Elements(values_[first].shape) == 0 ? Constant(index) : Multiply(index);
      default:
        return Apply(node);
    }
  }

  Expression Input(int index) const {
    const Node& node = graph_.nodes[index];
    const auto buffer = std::ranges::find(graph_.inputs, index) - graph_.inputs.begin();
    Expression view =
        Expression::Dense(Term::Kind::kLoad, node.format, node.shape, static_cast<int>(buffer));
    if (node.starts.empty()) return view;
    view.terms[0].offset = node.starts[0];
    for (size_t axis = 0; axis < node.shape.size(); ++axis)
      view.terms[0].outer[axis] = node.shape[axis] == 1 ? 0 : node.steps[axis];
    return view;
  }

  Expression Apply(const Node& node) {
    std::vector<const Expression*> operands;
    operands.reserve(node.operands.size());
    for (const int operand : node.operands) {
      if (HasLoop(node) && values_[operand].Spread()) Settle(operand);
      operands.push_back(&values_[operand]);
    }
    while (true) {
      Expression result = Expression::Apply(node.operation, node.format, operands);
      if (Fits(result)) return result;
      Settle(std::ranges::max(node.operands, {},
                              [&](int operand) { return values_[operand].terms.size(); }));
    }
  }

  Expression Reshape(int operand, const Shape& shape) {
    if (auto view = values_[operand].Reshaped(shape)) return *std::move(view);
    const Term dense = (values_[operand] = Copy(values_[operand])).root();
    return Expression::Dense(Term::Kind::kLoad, dense.format, shape, dense.source);
  }

  // A row's threads also write all that its reductions are broadcast to, so that must not be much
  // more than they read.
  Expression Broadcast(int operand, const Shape& shape) {
    Expression result = values_[operand].Broadcast(shape);
    const auto spread = result.Spread();
    if (!spread ||
        Elements(Pick(shape, *spread)) <= std::max<int64_t>(2 * result.LongestLoop(), 1024))
      return result;
    return Settle(operand).Broadcast(shape);
  }

  static bool NeedsParts(const Shape& shape, const Axes& axes) {
    const int64_t length = Elements(Pick(shape, axes));
    return length > kLongestRow || (length > kLongRow && Elements(Without(shape, axes)) < kFewRows);
  }

  // With parts, `value` has no reductions.
  Expression ReduceInParts(Expression value, Operation operation, Axes axes) {
    while (NeedsParts(value.shape, axes)) {
      const Expression parts = value.Reduced(operation, axes);
      Shape shape = parts.shape;
      shape.push_back(DivideUp(parts.LongestLoop(), kPartLength));
      const Format format = parts.root().format;
      value = Expression::Dense(Term::Kind::kLoad, format, shape, Temporary(format, shape));
      Term target = value.root();
      target.outer.pop_back();
      plan_.steps.emplace_back(Fused{parts.Stored(target), /*partial=*/true});
      axes = {static_cast<int>(shape.size()) - 1};
    }
    return value.Reduced(operation, axes);
  }

  Expression Reduce(const Node& node) {
    const int operand = node.operands[0];
    const Shape& shape = graph_.nodes[operand].shape;
    Axes long_axes = node.axes;
    std::erase_if(long_axes, [&](int axis) { return shape[axis] == 1; });
    if (long_axes.empty()) return Reshape(operand, node.shape);
    // An inner reduction is done first, once for each row.
    if (const auto spread = values_[operand].Spread();
        spread && (*spread != long_axes || NeedsParts(shape, long_axes) ||
                   values_[operand].Count(Term::Kind::kReduce) == kMaxReductions)) {
      Settle(operand);
    }
    return ReduceInParts(values_[operand], node.operation, node.axes);
  }

  Expression Concatenate(int index) {
    const Node& node = graph_.nodes[index];
    Expression whole =
        Expression::Dense(Term::Kind::kLoad, node.format, node.shape, BufferFor(index));
    const Shape steps(node.shape.size(), 1);
    Shape starts(node.shape.size());
    for (const int operand : node.operands) {
      const Expression& part = values_[operand];
      if (Elements(part.shape) == 0) continue;
      plan_.steps.emplace_back(Fused{part.Stored(whole.Sliced(part.shape, starts, steps).root())});
      starts[node.axes[0]] += part.shape[node.axes[0]];
    }
    return whole;
  }

  Expression Pad(int index) {
    const Node& node = graph_.nodes[index];
    Expression whole = Store(values_[node.operands[1]], BufferFor(index));
    const Expression& part = values_[node.operands[0]];
    const Expression place = whole.Sliced(part.shape, node.starts, node.steps);
    plan_.steps.emplace_back(Fused{part.Stored(place.root())});
    return whole;
  }

  Expression Scatter(int index) {
    const Node& node = graph_.nodes[index];
    const int axis = node.axes[0];
    if (values_[node.operands[1]].Spread()) Settle(node.operands[1]);
    // Before the copy, so that whatever it settles reads the table before that can change.
    const Expression pair =
        Apply({.operation = node.operation, .operands = {node.operands[2], node.operands[1]}});
    Expression whole = Store(values_[node.operands[0]], BufferFor(index));
    Term place = whole.root();
    place.pick_length = node.shape[axis];
    place.pick_stride = std::exchange(place.outer[axis], 0);
    plan_.steps.emplace_back(Fused{pair.Stored(place)});
    return whole;
  }

  Expression Gather(const Node& node) {
    const int axis = node.axes[0];
    const int indices = node.operands[1];
    if (values_[indices].Spread() || values_[indices].Buffers().size() > 2 ||
        values_[indices].terms.size() > kMaxPlaces - 1) {
      Settle(indices);
    }
    const Expression& table = Settle(node.operands[0]);
    Expression result = values_[indices];
    const size_t rank = result.shape.size();
    for (Term& term : result.terms) {
      if (!term.has_strides()) continue;
      term.outer.insert(term.outer.begin(), axis, 0);
      term.outer.resize(node.shape.size());
    }
    Term load = table.root();
    load.operands = {static_cast<int>(result.terms.size()) - 1};
    load.pick_length = table.shape[axis];
    load.pick_stride = load.outer[axis];
    load.outer.insert(load.outer.erase(load.outer.begin() + axis), rank, 0);
    result.terms.push_back(std::move(load));
    result.shape = node.shape;
    return result;
  }

  // As a sum over an outer product, which fuses like any other.
  Expression MultiplyBySum(const Node& node, Expression a, Expression b) {
    const auto rank = static_cast<int>(node.shape.size());
    Shape shape = node.shape;
    shape.push_back(a.shape.back());
    Shape& a_strides = a.terms[0].outer;
    Shape& b_strides = b.terms[0].outer;
    a_strides.insert(a_strides.end() - 1, 0);
    std::swap(b_strides.end()[-2], b_strides.back());
    b_strides.insert(b_strides.end() - 2, 0);
    a.shape = b.shape = shape;
    const Format wide = IsFloat(node.format) ? Computed(node.format) : node.format;
    const Expression products = Expression::Apply(TENSOR_OPERATION_MULTIPLY, wide, {&a, &b});
    const Expression sums = ReduceInParts(products, TENSOR_OPERATION_SUM, {rank});
    return Expression::Apply(TENSOR_OPERATION_CAST, node.format, {&sums});
  }

  Expression Multiply(int index) {
    const Node& node = graph_.nodes[index];
    Expression a = Settle(node.operands[0]);
    Expression b = Settle(node.operands[1]);
    Product product = Describe(a, b);
    const bool is_thin = product.m == 1 || product.n == 1;
    // A processor reads well only along rows.
    const bool by_rows = product.a.outer.back() == 1 && product.b.outer.end()[-2] == 1;
    const bool is_small = std::max(Elements(a.shape), Elements(b.shape)) < kLargeMatrix;
    // There a sum is as quick as the library, and fuses.
    const bool sum_is_best = is_thin && (target_.has_workgroups ? is_small : by_rows);
    // A processor's threads share the library's work only by its results.
    const bool is_deep =
        !target_.has_workgroups && product.k > kLongRow && product.m * product.n <= kFewResults;
    if (target_.has_gemm && IsFloat(node.format) && !sum_is_best && !is_deep) {
      for (Expression* operand : {&a, &b}) {
        if (!SuitsGemm(*operand)) *operand = Copy(*operand);
      }
      product = Describe(a, b);
      product.gemm = GemmOf(product);
    } else {
      if (product.k > kLongRow || (is_thin && (target_.has_workgroups || by_rows)))
        return MultiplyBySum(node, a, b);
    }
    product.target = BufferFor(index);
    plan_.steps.emplace_back(product);
    return Expression::Dense(Term::Kind::kLoad, node.format, node.shape, product.target);
  }

  Expression Attend(int index) {
    const Node& node = graph_.nodes[index];
    Attention step = DescribeAttention(
        graph_, attention_.at(index), values_, [&](int operand) { Settle(operand); },
        [&](const Expression& value) { return Copy(value); });
    const int target = step.target = BufferFor(index);
    plan_.steps.emplace_back(std::move(step));
    return Expression::Dense(Term::Kind::kLoad, node.format, node.shape, target);
  }

  // Whether it is all of a temporary, in order.
  bool IsWholeTemporary(const Expression& value) const {
    const Term& view = value.root();
    return value.is_view() && plan_.IsTemporary(view.source) && view.offset == 0 &&
           view.outer == DenseStrides(value.shape) &&
           plan_.places[view.source].bytes ==
               static_cast<uint64_t>(Elements(value.shape)) * SizeOf(view.format);
  }

  // All new values are computed before any input is written, so that each reads the old ones. The
  // latest come first, since their formulas may have those of earlier ones in them.
  void Update() {
    std::map<int, std::pair<Expression, int>> by_temporary;
    for (const auto& [node, input] : std::views::reverse(updates_)) {
      Expression value = values_[node];
      if (Elements(value.shape) == 0) continue;
      if (!IsWholeTemporary(value) || by_temporary.contains(value.root().source))
        value = Copy(value);
      by_temporary[value.root().source] = {value, input};
    }
    for (const auto& [value, input] : std::views::values(by_temporary)) Store(value, input);
    UpdateInPlace(plan_, by_temporary.size());
  }

  const Graph& graph_;
  const Target& target_;
  Plan plan_;
  std::vector<Expression> values_;
  // The buffers of the outputs that no step writes yet, by their nodes.
  std::multimap<int, int> unwritten_;
  // The buffers of the updated inputs, by the nodes with their new values.
  std::multimap<int, int> updates_;
  std::map<int, AttentionPattern> attention_;
};

}  // namespace

std::vector<int> BuffersOf(const Step& step) {
  if (const auto* fused = std::get_if<Fused>(&step)) return fused->kernel.Buffers();
  if (const auto* product = std::get_if<Product>(&step))
    return {product->a.source, product->b.source, product->target};
  const auto& attention = std::get<Attention>(step);
  std::vector buffers = {attention.queries.source, attention.keys.source, attention.values.source};
  for (const Term& term : attention.logits) {
    if (Attention::ReadsBuffer(term)) buffers.push_back(term.source);
  }
  buffers.push_back(attention.target);
  return buffers;
}

Plan MakePlan(const Graph& graph, const Target& target) { return Planner(graph, target).Run(); }

}  // namespace acceld::compile::tensor
