#include "server/compiler/tensor/plan/attention.h"

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <optional>
#include <set>
#include <utility>

#include "acceld/v1/tensor.pb.h"
#include "base/api/names.h"
#include "server/compiler/tensor/graph/formats.h"
#include "server/compiler/tensor/graph/shape.h"

namespace acceld::compile::tensor {
namespace {

// A workgroup has 64 queries. With few, the usual kernels spread the work better.
constexpr int64_t kLeastQueries = 16;
// Of the rows of Q, K and V. A thread has no registers for more.
constexpr int64_t kMaxAttentionWidth = 256;
// So that the search from one node takes constant time.
constexpr size_t kMaxSoftmaxNodes = 48;
// These bound the kernel's text and its parameters.
constexpr size_t kMaxFormulaNodes = 48;
constexpr size_t kMaxFormulaOperands = 8;
constexpr size_t kMaxOperandTerms = 8;

// Follows one node's operands, and notes those that it passes.
class AttentionMatcher {
 public:
  AttentionMatcher(const Graph& graph, const std::vector<int>& uses, int64_t max_panels)
      : nodes_(graph.nodes), uses_(uses), max_panels_(max_panels) {}

  // The division by the sums comes before the product with V, or after it.
  std::optional<AttentionPattern> Match(int result) && {
    const bool divides_first = Is(result, TENSOR_OPERATION_MATMUL);
    const auto quotient = Quotient(divides_first ? Enter(Operand(result, 0)) : result);
    if (!quotient) return std::nullopt;
    const int product = divides_first ? result : quotient->dividend;
    if (!Is(product, TENSOR_OPERATION_MATMUL)) return std::nullopt;
    const int shares = divides_first ? quotient->dividend : Enter(Operand(product, 0));
    const auto logits = LogitsOf(shares);
    if (shares != quotient->summed || !logits) return std::nullopt;

    AttentionPattern pattern{.values = Operand(product, 1)};
    if (!FindFormula(*logits, pattern) || !SuitsKernel(pattern, nodes_[result]) || !Owns(result))
      return std::nullopt;
    pattern.inner.assign(inner_.begin(), inner_.end());
    return pattern;
  }

 private:
  using enum v1::TensorOperation;

  struct Normalised {
    int dividend;
    int summed;
  };

  bool Is(int node, Operation operation) const { return nodes_[node].operation == operation; }
  int Operand(int node, int which) const { return nodes_[node].operands[which]; }

  // What it was before any change between kinds of float.
  int Enter(int node) {
    for (;; node = Operand(node, 0)) {
      inner_.insert(node);
      if (!Is(node, TENSOR_OPERATION_CAST) || !IsNarrowFloat(node) ||
          !IsNarrowFloat(Operand(node, 0)) || inner_.size() > kMaxSoftmaxNodes) {
        return node;
      }
    }
  }

  bool IsNarrowFloat(int node) const {
    return IsFloat(nodes_[node].format) && !IsWide(nodes_[node].format);
  }

  // What it was before it was spread along the last axis.
  int EnterRow(int node) {
    Shape column = nodes_[node].shape;
    column.back() = 1;
    node = Enter(node);
    while (inner_.size() <= kMaxSoftmaxNodes &&
           (Is(node, TENSOR_OPERATION_BROADCAST) ||
            (Is(node, TENSOR_OPERATION_RESHAPE) && nodes_[node].shape == column))) {
      node = Enter(Operand(node, 0));
    }
    return node;
  }

  // The node whose rows `spread` has that reduction of.
  std::optional<int> Reduced(int spread, Operation operation) {
    const Shape& shape = nodes_[spread].shape;
    const int node = EnterRow(spread);
    if (!Is(node, operation) || nodes_[node].axes != Axes{static_cast<int>(shape.size()) - 1} ||
        nodes_[node].shape != Shape(shape.begin(), shape.end() - 1)) {
      return std::nullopt;
    }
    return Enter(Operand(node, 0));
  }

  bool IsOne(int node) const {
    for (const Operation view : {TENSOR_OPERATION_BROADCAST, TENSOR_OPERATION_RESHAPE}) {
      if (Is(node, view)) node = Operand(node, 0);
    }
    return Is(node, TENSOR_OPERATION_CONSTANT) && nodes_[node].bits == FloatBits(kF32, 1);
  }

  // x / sums, or x * (1 / sums).
  std::optional<Normalised> Quotient(int node) {
    const bool multiplies = Is(node, TENSOR_OPERATION_MULTIPLY);
    if (nodes_[node].shape.size() < 2 || !(multiplies || Is(node, TENSOR_OPERATION_DIVIDE)))
      return std::nullopt;
    int sums = Operand(node, 1);
    if (multiplies) {
      const int reciprocal = EnterRow(sums);
      if (!Is(reciprocal, TENSOR_OPERATION_DIVIDE) || !IsOne(Operand(reciprocal, 0)) ||
          nodes_[reciprocal].shape.size() != nodes_[node].shape.size()) {
        return std::nullopt;
      }
      sums = Operand(reciprocal, 1);
    }
    const auto summed = Reduced(sums, TENSOR_OPERATION_SUM);
    if (!summed) return std::nullopt;
    return Normalised{Enter(Operand(node, 0)), *summed};
  }

  // The x of exp(x - max(x)).
  std::optional<int> LogitsOf(int shares) {
    if (!Is(shares, TENSOR_OPERATION_EXP)) return std::nullopt;
    const int difference = Enter(Operand(shares, 0));
    if (!Is(difference, TENSOR_OPERATION_SUBTRACT)) return std::nullopt;
    const int logits = Operand(difference, 0);
    if (Reduced(Operand(difference, 1), TENSOR_OPERATION_MAX) != Enter(logits)) return std::nullopt;
    return logits;
  }

  bool IsElementwise(int node) const {
    const Operation operation = nodes_[node].operation;
    return operation >= TENSOR_OPERATION_CAST && operation <= TENSOR_OPERATION_RANDOM;
  }

  // The scores are the latest product that `logits` is an elementwise formula of.
  bool FindFormula(int logits, AttentionPattern& pattern) {
    std::set<int> reached = {logits};
    auto at = reached.begin();
    for (; !Is(*at, TENSOR_OPERATION_MATMUL); --at) {
      const std::vector<int>& operands = nodes_[*at].operands;
      if (IsElementwise(*at)) reached.insert(operands.begin(), operands.end());
      if (at == reached.begin() || reached.size() > kMaxFormulaNodes) return false;
    }
    pattern.scores = *at;
    std::set<int> dependent = {pattern.scores};
    size_t others = 0;
    for (const int node : reached) {
      const std::vector<int>& operands = nodes_[node].operands;
      const size_t own =
          std::ranges::count_if(operands, [&](int each) { return dependent.contains(each); });
      if (own == 0 || !IsElementwise(node)) continue;
      dependent.insert(node);
      pattern.formula.push_back(node);
      others += operands.size() - own;
    }
    inner_.merge(dependent);
    return others <= kMaxFormulaOperands;
  }

  bool SuitsKernel(const AttentionPattern& pattern, const Node& result) const {
    const Node& queries = nodes_[Operand(pattern.scores, 0)];
    return (result.format == kF16 || result.format == kBf16) && queries.format == result.format &&
           nodes_[pattern.values].format == result.format && Elements(queries.shape) > 0 &&
           Elements(nodes_[pattern.values].shape) > 0 && queries.shape.end()[-2] >= kLeastQueries &&
           std::max(queries.shape.back(), result.shape.back()) <= kMaxAttentionWidth &&
           Attention::Panels(queries.shape.back()) + Attention::Panels(result.shape.back()) <=
               max_panels_;
  }

  bool Owns(int result) const {
    std::map<int, int> within;
    for (const int operand : nodes_[result].operands) ++within[operand];
    for (const int node : inner_) {
      for (const int operand : nodes_[node].operands) ++within[operand];
    }
    return std::ranges::all_of(
        inner_, [&](int node) { return within[node] == uses_[node] && !nodes_[node].stored; });
  }

  const std::vector<Node>& nodes_;
  const std::vector<int>& uses_;
  const int64_t max_panels_;
  std::set<int> inner_;
};

// A product with 1/2, 1/4 and so on is exact, unless it is too small to matter to exp.
bool NeedsNoRounding(const Expression& value) {
  return value.root().operation == v1::TENSOR_OPERATION_MULTIPLY &&
         std::ranges::any_of(value.root().operands, [&](int operand) {
           const Term& term = value.terms[operand];
           return term.kind == Term::Kind::kConstant && term.bits <= FloatBits(kF32, 1) &&
                  term.bits % (1U << 23) == 0;
         });
}

Expression LogitsIn(const Graph& graph, const AttentionPattern& pattern,
                    const std::vector<Expression>& values, absl::FunctionRef<void(int)> settle) {
  const Node& scores = graph.nodes[pattern.scores];
  std::map<int, Expression> own;
  own[pattern.scores] =
      Expression::Dense(Term::Kind::kLoad, scores.format, scores.shape, Attention::kScores);
  const auto is_unfit = [](const Term& term) { return term.pick_length > 0 || !term.loop.empty(); };
  for (const int index : pattern.formula) {
    const Node& node = graph.nodes[index];
    std::vector<const Expression*> operands;
    for (const int operand : node.operands) {
      const std::vector<Term>& terms = values[operand].terms;
      if (terms.size() > kMaxOperandTerms || std::ranges::any_of(terms, is_unfit)) settle(operand);
      operands.push_back(own.contains(operand) ? &own[operand] : &values[operand]);
    }
    own[index] = Expression::Apply(node.operation, node.format, operands);
  }
  Expression& logits = own[pattern.logits()];
  if (NeedsNoRounding(logits)) logits.terms.back().format = kF32;
  return logits;
}

}  // namespace

std::map<int, AttentionPattern> FindAttention(const Graph& graph, int64_t max_panels) {
  const std::vector<int> uses = graph.Uses();
  std::map<int, AttentionPattern> found;
  const auto is_result = [&](int node) { return found.contains(node); };
  for (int node = 0; node < std::ssize(uses); ++node) {
    if (uses[node] == 0) continue;
    auto pattern = AttentionMatcher(graph, uses, max_panels).Match(node);
    if (pattern && std::ranges::none_of(pattern->inner, is_result))
      found[node] = *std::move(pattern);
  }
  return found;
}

Attention DescribeAttention(const Graph& graph, const AttentionPattern& pattern,
                            const std::vector<Expression>& values,
                            absl::FunctionRef<void(int)> settle,
                            absl::FunctionRef<Expression(const Expression&)> copy) {
  const Node& scores = graph.nodes[pattern.scores];
  const auto rows_of = [&](int node, bool transposed) {
    settle(node);
    Axes axes(scores.shape.size());
    std::iota(axes.begin(), axes.end(), 0);
    if (transposed) std::swap(axes.end()[-2], axes.back());
    const Expression view = values[node].Transposed(axes);
    const Shape& strides = view.root().outer;
    const bool suits = strides.end()[-2] >= 0 && (view.shape.back() == 1 || strides.back() == 1);
    return (suits ? view : copy(view)).root();
  };
  return {.queries = rows_of(scores.operands[0], false),
          .keys = rows_of(scores.operands[1], true),
          .values = rows_of(pattern.values, false),
          .logits = LogitsIn(graph, pattern, values, settle).terms,
          .logit_format = graph.nodes[pattern.logits()].format,
          .batch = {scores.shape.begin(), scores.shape.end() - 2},
          .m = scores.shape.end()[-2],
          .n = scores.shape.back(),
          .depth = graph.nodes[scores.operands[0]].shape.back(),
          .width = graph.nodes[pattern.values].shape.back()};
}

}  // namespace acceld::compile::tensor
