// Finds softmax(f(Q K^T)) V in a graph, where f is any elementwise formula. Thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/compiler/tensor/graph/graph.h"
#include "server/compiler/tensor/plan/expression.h"
#include "server/compiler/tensor/plan/plan.h"

namespace acceld::compile::tensor {

// These are nodes.
struct AttentionPattern {
  int logits() const { return formula.empty() ? scores : formula.back(); }

  // The product of Q and K^T.
  int scores = 0;
  // Those that make f of that, in order.
  std::vector<int> formula;
  int values = 0;
  // All of the above but `values`, and the softmax. Nothing outside the pattern uses them.
  std::vector<int> inner;
};

// By the node that has the result. Only those of F16 or BF16 that have many queries.
// `max_panels` is Target::attention_panels.
std::map<int, AttentionPattern> FindAttention(const Graph& graph, int64_t max_panels);

// Its step, without a target. `values` has the nodes outside the pattern. `settle` makes one of
// those a view, and `copy` gives a dense view.
Attention DescribeAttention(const Graph& graph, const AttentionPattern& pattern,
                            const std::vector<Expression>& values,
                            absl::FunctionRef<void(int)> settle,
                            absl::FunctionRef<Expression(const Expression&)> copy);

}  // namespace acceld::compile::tensor
