#include "server/compiler/tensor/plan/expression.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <utility>

namespace acceld::compile::tensor {
namespace {

using Kind = Term::Kind;

template <typename Change>
Expression WithStrides(Expression expression, Shape shape, Change change) {
  expression.shape = std::move(shape);
  for (Term& term : expression.terms) {
    if (term.has_strides()) change(term);
  }
  return expression;
}

std::optional<Shape> Restride(Shape from, Shape strides, const Shape& to) {
  Coalesce(from, {&strides});
  Shape result(to.size());
  for (size_t axis = to.size(); axis-- > 0;) {
    if (to[axis] == 1) continue;
    if (from.back() % to[axis] != 0) return std::nullopt;
    result[axis] = strides.back();
    strides.back() *= to[axis];
    from.back() /= to[axis];
    if (from.back() > 1) continue;
    from.pop_back();
    strides.pop_back();
  }
  return result;
}

// Turns `axes` into the loop of its last term.
void Bind(Expression& expression, const Axes& axes) {
  Shape loop = Pick(expression.shape, axes);
  std::vector<Shape*> bound;
  for (Term& term : expression.terms) {
    if (!term.has_strides()) continue;
    if (term.kind != Kind::kReduce && term.inner.empty()) {
      term.inner = Pick(term.outer, axes);
      bound.push_back(&term.inner);
    }
    term.outer = Without(term.outer, axes);
  }
  Coalesce(loop, bound);
  if (loop.empty()) {
    loop = {1};
    for (Shape* strides : bound) *strides = {0};
  }
  expression.shape = Without(expression.shape, axes);
  expression.terms.back().loop = loop;
}

void CoalesceOuter(Expression& expression) {
  std::vector<Shape*> strides;
  for (Term& term : expression.terms) {
    if (term.kind == Kind::kReduce) term.outer.assign(expression.shape.size(), 0);
    if (term.has_strides()) strides.push_back(&term.outer);
  }
  Coalesce(expression.shape, strides);
}

}  // namespace

void Coalesce(Shape& lengths, const std::vector<Shape*>& strides) {
  for (auto axis = std::ssize(lengths); axis-- > 0;) {
    const auto is_even = [&](const Shape* each) {
      return (*each)[axis] == (*each)[axis + 1] * lengths[axis + 1];
    };
    if (lengths[axis] != 1) {
      if (axis + 1 == std::ssize(lengths) || !std::ranges::all_of(strides, is_even)) continue;
      lengths[axis + 1] *= lengths[axis];
    }
    lengths.erase(lengths.begin() + axis);
    for (Shape* each : strides) each->erase(each->begin() + axis);
  }
}

Expression Expression::Dense(Kind kind, Format format, const Shape& shape, int source) {
  Term term{.kind = kind, .format = format, .source = source};
  if (term.has_strides()) term.outer = DenseStrides(shape);
  return {shape, {term}};
}

Expression Expression::Apply(Operation operation, Format format,
                             const std::vector<const Expression*>& operands) {
  Expression result{operands[0]->shape};
  Term root{.kind = Kind::kApply, .format = format, .operation = operation};
  for (const Expression* operand : operands) {
    std::vector<int> places;
    for (Term term : operand->terms) {
      for (int& earlier : term.operands) earlier = places[earlier];
      places.push_back(
          static_cast<int>(std::ranges::find(result.terms, term) - result.terms.begin()));
      if (places.back() == std::ssize(result.terms)) result.terms.push_back(std::move(term));
    }
    root.operands.push_back(places.back());
  }
  result.terms.push_back(std::move(root));
  return result;
}

int Expression::Count(Kind kind) const {
  return static_cast<int>(std::ranges::count(terms, kind, &Term::kind));
}

std::vector<int> Expression::Buffers() const {
  std::vector<int> buffers;
  for (const Term& term : terms) {
    if (term.kind == Kind::kStore) std::erase(buffers, term.source);
    if (term.has_buffer() && std::ranges::count(buffers, term.source) == 0)
      buffers.push_back(term.source);
  }
  return buffers;
}

Axes Expression::SpreadOf(const Term& reduction) const {
  Axes axes;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] > 1 && reduction.outer[axis] == 0) axes.push_back(axis);
  }
  return axes;
}

std::optional<Axes> Expression::Spread() const {
  const auto first = std::ranges::find(terms, Kind::kReduce, &Term::kind);
  return first != terms.end() ? std::optional(SpreadOf(*first)) : std::nullopt;
}

int64_t Expression::LongestLoop() const {
  int64_t longest = 1;
  for (const Term& term : terms) longest = std::max(longest, Elements(term.loop));
  return longest;
}

Expression Expression::Transposed(const Axes& axes) const {
  return WithStrides(*this, Pick(shape, axes),
                     [&](Term& term) { term.outer = Pick(term.outer, axes); });
}

Expression Expression::Sliced(const Shape& lengths, const Shape& starts, const Shape& steps) const {
  return WithStrides(*this, lengths, [&](Term& term) {
    for (size_t axis = 0; axis < lengths.size(); ++axis) {
      term.offset += starts[axis] * term.outer[axis];
      term.outer[axis] *= lengths[axis] == 1 ? 0 : steps[axis];
    }
  });
}

Expression Expression::Broadcast(const Shape& to) const { return {to, terms}; }

std::optional<Expression> Expression::Reshaped(const Shape& to) const {
  bool possible = true;
  Expression result = WithStrides(*this, to, [&](Term& term) {
    auto strides = Restride(shape, term.outer, to);
    possible &= strides.has_value();
    term.outer = std::move(strides).value_or(Shape());
  });
  return possible ? std::optional(std::move(result)) : std::nullopt;
}

Expression Expression::Reduced(Operation operation, const Axes& axes) const {
  Expression result = *this;
  result.terms.push_back({.kind = Kind::kReduce,
                          .format = root().format,
                          .operation = operation,
                          .operands = {static_cast<int>(terms.size()) - 1},
                          .outer = Shape(shape.size())});
  Bind(result, axes);
  result.terms.back().outer = DenseStrides(result.shape);
  return result;
}

Expression Expression::Stored(const Term& target) const {
  Expression kernel = *this;
  const bool picks = target.pick_length > 0;
  if (picks) kernel.terms.pop_back();
  Term& store = kernel.terms.emplace_back(target);
  store.kind = Kind::kStore;
  store.operands = picks ? root().operands : std::vector{static_cast<int>(terms.size()) - 1};
  Axes along = Spread().value_or(Axes());
  if (Count(Kind::kReduce) == 0) {
    CoalesceOuter(kernel);
    if (!kernel.shape.empty()) along = {static_cast<int>(kernel.shape.size()) - 1};
  }
  Bind(kernel, along);
  CoalesceOuter(kernel);
  return kernel;
}

}  // namespace acceld::compile::tensor
