// Fusion: turns a graph into few steps, and places what passes between them. Thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "base/api/shapes.h"
#include "base/bytes.h"
#include "server/compiler/tensor/graph/formats.h"
#include "server/compiler/tensor/graph/graph.h"
#include "server/compiler/tensor/graph/shape.h"
#include "server/compiler/tensor/plan/expression.h"

namespace acceld::compile::tensor {

// What a device allows and prefers.
struct Target {
  // For one kernel.
  int max_buffers = 16;
  // Of a place in the workspace.
  uint64_t alignment = 256;
  bool has_workgroups = true;
  bool has_gemm = false;
  // The most Attention::Panels of K and V together. It is 0 where there is no such kernel.
  int64_t attention_panels = 0;
};

// A long reduction gives one result for each so many elements, and a second step reduces those.
inline constexpr int64_t kPartLength = 8192;

struct Fused {
  Expression kernel;
  // Whether its one reduction is such a first step. It stores the results side by side.
  bool partial = false;
};

// Into a dense buffer. The last two axes of `a` and `b` are a matrix's, and the others `batch`.
struct Product {
  Term a;
  Term b;
  int target = 0;
  Shape batch;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  // Set where the vendor's library does it.
  std::optional<GemmShape> gemm;
};

// softmax(logits) V, into a dense buffer. The three views have rows of neighbouring elements: `m`
// of `depth`, `n` of `depth` and `n` of `width`.
struct Attention {
  // The source of the term that is Q K^T.
  static constexpr int kScores = -1;
  // Its kernel handles rows in panels of this many elements.
  static constexpr int64_t kPanelWidth = 64;
  static int64_t Panels(int64_t width) { return DivideUp(width, kPanelWidth); }
  static bool ReadsBuffer(const Term& term) { return term.has_buffer() && term.source != kScores; }

  Term queries;
  Term keys;
  Term values;
  // An expression with no reduction and no gather, whose last axes are `m` and `n`.
  std::vector<Term> logits;
  // What their values fit in.
  Format logit_format{};
  int target = 0;
  Shape batch;
  int64_t m = 0;
  int64_t n = 0;
  int64_t depth = 0;
  int64_t width = 0;
};

using Step = std::variant<Fused, Product, Attention>;

// What a Term's `source` names.
struct Place {
  // An argument of the launch. Temporaries are in the last, its workspace.
  int binding = 0;
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

struct Plan {
  bool IsTemporary(int buffer) const { return places[buffer].binding == workspace_binding; }

  std::vector<Step> steps;
  // An updated input is read from its output's binding, which must have its contents at the start.
  std::vector<Place> places;
  int workspace_binding = 0;
  uint64_t workspace_bytes = 0;
};

// Those that it reads, and last the one that it writes.
std::vector<int> BuffersOf(const Step& step);

Plan MakePlan(const Graph& graph, const Target& target);

}  // namespace acceld::compile::tensor
