// A tensor as a formula for each of its elements, which one kernel can compute. Views change only
// the strides of what it reads, so they cost nothing. Thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "server/compiler/tensor/graph/formats.h"
#include "server/compiler/tensor/graph/graph.h"
#include "server/compiler/tensor/graph/shape.h"

namespace acceld::compile::tensor {

struct Term {
  enum class Kind : uint8_t {
    kConstant,
    // The element of the buffer `source` at its place. With an operand, that many `pick_stride`s
    // on.
    kLoad,
    // Its place itself.
    kIndex,
    kApply,
    // These two loop over `loop`, with the terms beneath them.
    kReduce,
    // A second operand moves it as a load's does. If that is beyond `pick_length`, it is skipped.
    kStore,
  };

  bool operator==(const Term&) const = default;
  bool has_strides() const { return kind != Kind::kConstant && kind != Kind::kApply; }
  bool has_buffer() const { return kind == Kind::kLoad || kind == Kind::kStore; }

  Kind kind{};
  Format format{};
  Operation operation{};
  // Earlier terms.
  std::vector<int> operands;
  // A buffer or, to tell equal constants apart, a node.
  int source = 0;
  uint64_t bits = 0;
  // Its place: for the axes of the tensor, and for those of the loop that it is in, if any. A
  // reduction's `outer` only tells which axes it has been broadcast along.
  int64_t offset = 0;
  Shape outer;
  Shape inner;
  Shape loop;
  int64_t pick_length = 0;
  int64_t pick_stride = 0;
};

struct Expression {
  static Expression Dense(Term::Kind kind, Format format, const Shape& shape, int source = 0);
  // The operands have one shape.
  static Expression Apply(Operation operation, Format format,
                          const std::vector<const Expression*>& operands);

  const Term& root() const { return terms.back(); }
  // Whether it only reads a buffer.
  bool is_view() const { return terms.size() == 1 && root().kind == Term::Kind::kLoad; }
  int Count(Term::Kind kind) const;
  // Each once. One that it writes is the last.
  std::vector<int> Buffers() const;
  // The axes along which `reduction`, one of its terms, has one value.
  Axes SpreadOf(const Term& reduction) const;
  // The same for its first reduction, if it has any.
  std::optional<Axes> Spread() const;
  int64_t LongestLoop() const;

  Expression Transposed(const Axes& axes) const;
  Expression Sliced(const Shape& lengths, const Shape& starts, const Shape& steps) const;
  // To as many axes.
  Expression Broadcast(const Shape& to) const;
  // Nothing where some stride cannot express it. It has elements.
  std::optional<Expression> Reshaped(const Shape& to) const;
  // Its reductions must be spread over just those of `axes` that are longer than 1.
  Expression Reduced(Operation operation, const Axes& axes) const;
  // A kernel that writes it to the view `target`. Its shape is that of its rows, each of which runs
  // the loops in turn. If `target` picks, the root's operands are the value and the index.
  Expression Stored(const Term& target) const;

  Shape shape;
  std::vector<Term> terms;
};

// Drops axes of length 1, and joins neighbours that every one of `strides` steps over evenly.
void Coalesce(Shape& lengths, const std::vector<Shape*>& strides);

}  // namespace acceld::compile::tensor
