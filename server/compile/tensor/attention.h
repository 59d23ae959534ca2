// Finds softmax(f(Q K^T)) V in a graph, where f is any elementwise formula. Thread-safe.
#pragma once

#include <map>
#include <vector>

#include "server/compile/tensor/graph.h"

namespace acceld::compile::tensor {

// Of the rows of Q, K and V.
inline constexpr int64_t kMaxAttentionWidth = 256;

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
std::map<int, AttentionPattern> FindAttention(const Graph& graph);

}  // namespace acceld::compile::tensor
