#include "server/compiler/tensor/plan/updates.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <utility>
#include <variant>
#include <vector>

#include "base/api/names.h"
#include "server/compiler/tensor/graph/shape.h"
#include "server/compiler/tensor/plan/expression.h"

namespace acceld::compile::tensor {
namespace {

void Rename(Step& step, int from, int to) {
  const auto rename = [&](int& buffer) {
    if (buffer == from) buffer = to;
  };
  const auto rename_all = [&](std::vector<Term>& terms) {
    for (Term& term : terms) {
      if (term.has_buffer()) rename(term.source);
    }
  };
  if (auto* fused = std::get_if<Fused>(&step)) {
    rename_all(fused->kernel.terms);
  } else if (auto* product = std::get_if<Product>(&step)) {
    for (int* each : {&product->a.source, &product->b.source, &product->target}) rename(*each);
  } else {
    auto& attention = std::get<Attention>(step);
    for (Term* each : {&attention.queries, &attention.keys, &attention.values})
      rename(each->source);
    rename_all(attention.logits);
    rename(attention.target);
  }
}

bool AtSamePlace(const Term& load, const Term& store) {
  return load.format == store.format && load.offset == store.offset && load.outer == store.outer &&
         load.inner == store.inner && load.pick_length == 0 && store.pick_length == 0;
}

class Coalescer {
 public:
  explicit Coalescer(Plan& plan) : plan_(plan), users_(plan.places.size()) {
    for (size_t step = 0; step < plan.steps.size(); ++step) {
      for (const int buffer : BuffersOf(plan.steps[step])) users_[buffer].insert(step);
    }
  }

  // A run of assignments to one array is a run of copies, each followed by a write of some part.
  void Coalesce(size_t last_copy) {
    const std::vector<int> ends = BuffersOf(plan_.steps[last_copy]);
    const int input = ends.back();
    int buffer = ends.front();
    users_[input].erase(last_copy);
    for (std::optional<int> earlier; (earlier = CopiedBy(*users_[buffer].begin())) &&
                                     plan_.IsTemporary(*earlier) && Merge(buffer, *earlier);) {
      buffer = *earlier;
    }
    if (Merge(buffer, input)) dropped_.insert(last_copy);
  }

  void DropCopies() {
    std::vector<Step> kept;
    for (size_t step = 0; step < plan_.steps.size(); ++step) {
      if (!dropped_.contains(step)) kept.push_back(std::move(plan_.steps[step]));
    }
    plan_.steps = std::move(kept);
  }

 private:
  // The buffer that the step copies to another of its size, if it does only that.
  std::optional<int> CopiedBy(size_t step) const {
    const auto* fused = std::get_if<Fused>(&plan_.steps[step]);
    if (fused == nullptr || fused->kernel.terms.size() != 2) return std::nullopt;
    const Term& load = fused->kernel.terms[0];
    const Term& store = fused->kernel.root();
    if (load.kind != Term::Kind::kLoad || !AtSamePlace(load, store)) return std::nullopt;
    const uint64_t bytes =
        Elements(fused->kernel.shape) * Elements(store.loop) * SizeOf(store.format);
    const bool is_whole =
        plan_.places[load.source].bytes == bytes && plan_.places[store.source].bytes == bytes;
    return is_whole ? std::optional(load.source) : std::nullopt;
  }

  // Whether each thread reads of `buffer` only what it will write. Reductions read whole rows.
  bool ReadsOwnElements(size_t step, int buffer) const {
    const auto* fused = std::get_if<Fused>(&plan_.steps[step]);
    if (fused == nullptr || fused->partial) return false;
    const Term& store = fused->kernel.root();
    return std::ranges::all_of(fused->kernel.terms, [&](const Term& term) {
      if (term.kind == Term::Kind::kReduce) return term.loop == store.loop;
      return term.kind != Term::Kind::kLoad || term.source != buffer || AtSamePlace(term, store);
    });
  }

  // Gives `buffer` the memory of `old`, unless a step needs that after it has changed.
  bool Merge(int buffer, int old) {
    std::set<size_t>& users = users_[buffer];
    const size_t first = *users.begin();
    const bool begins_as_copy = CopiedBy(first) == old;
    const auto changes = [&](size_t step) {
      return BuffersOf(plan_.steps[step]).back() == buffer && !(begins_as_copy && step == first);
    };
    const auto change = std::ranges::find_if(users, changes);
    if (change != users.end() && !users_[old].empty()) {
      const size_t last_read = *users_[old].rbegin();
      if (last_read > *change || (last_read == *change && !ReadsOwnElements(*change, old)))
        return false;
    }
    if (change == users.end() && plan_.IsTemporary(old)) return false;
    for (const size_t step : users) Rename(plan_.steps[step], buffer, old);
    users_[old].merge(users);
    if (begins_as_copy) {
      dropped_.insert(first);
      users_[old].erase(first);
    }
    return true;
  }

  Plan& plan_;
  // The steps that read or write each buffer.
  std::vector<std::set<size_t>> users_;
  std::set<size_t> dropped_;
};

}  // namespace

void UpdateInPlace(Plan& plan, size_t count) {
  if (count == 0) return;
  Coalescer coalescer(plan);
  for (size_t step = plan.steps.size() - count; step < plan.steps.size(); ++step)
    coalescer.Coalesce(step);
  coalescer.DropCopies();
}

}  // namespace acceld::compile::tensor
