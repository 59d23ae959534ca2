#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "acceld/v1/tensor.pb.h"
#include "base/api/names.h"
#include "server/compiler/tensor/emit/dialect.h"
#include "server/compiler/tensor/emit/emitter.h"
#include "server/compiler/tensor/emit/formulas.h"
#include "server/compiler/tensor/emit/launch_shapes.h"
#include "server/compiler/tensor/emit/writer.h"
#include "server/compiler/tensor/graph/formats.h"
#include "server/compiler/tensor/graph/shape.h"
#include "server/compiler/tensor/plan/expression.h"
#include "server/compiler/tensor/plan/plan.h"

namespace acceld::compile::tensor {
namespace {

std::vector<Format> FormatsOf(const Expression& kernel, const std::vector<int>& buffers) {
  std::vector<Format> formats(buffers.size());
  for (const Term& term : kernel.terms) {
    if (term.has_buffer())
      formats[std::ranges::find(buffers, term.source) - buffers.begin()] = term.format;
  }
  return formats;
}

// In the text, term 7's place in this row begins at o7, and the loop is at place7.
class FusedEmitter {
 public:
  FusedEmitter(const Fused& fused, const Dialect& dialect)
      : kernel_(fused.kernel),
        partial_(fused.partial),
        dialect_(dialect),
        in_word_(ElementsInWord(fused, dialect)),
        buffers_(kernel_.Buffers()),
        out_(dialect, FormatsOf(kernel_, buffers_)) {
    for (std::string& word : launch_) word = out_.Word(0);
    for (const Term& term : kernel_.terms) {
      if (term.kind == Term::Kind::kReduce && IsWide(term.format)) out_.WidenScratch();
    }
  }

  Source Run(uint32_t max_threads) && {
    // Only a first loop can be done in chunks.
    bool chunked = partial_ || kernel_.Count(Term::Kind::kReduce) == 0;
    FindUnit(chunked);
    for (int term = 0; term < std::ssize(kernel_.terms); ++term) {
      Prepare(term);
      if (!at(term).loop.empty()) Loop(term, std::exchange(chunked, false));
    }
    return std::move(out_).Finish(max_threads, max_threads);
  }

 private:
  const Term& at(int term) const { return kernel_.terms[term]; }

  // A thread beyond the last unit has empty loops, but still meets the others at barriers.
  void FindUnit(bool chunked) {
    if (dialect_.has_workgroups) {
      out_.Line("let u32 lanes = ", launch_[kLanes], ";");
      out_.Line("let u32 lane = (tid >> ", launch_[kLaneShift], ") & (lanes - 1u);");
      out_.Line("let u32 unit = wg * ", launch_[kSlots], " + ((tid >> ", launch_[kSlotShift],
                ") & (", launch_[kSlots], " - 1u));");
    } else {
      out_.Line("let u32 lanes = 1u;\nlet u32 lane = 0u;\nlet u32 unit = wg;");
    }
    out_.Line("let u32 live = u32(", launch_[kUnits], " > unit);\nunit = unit * live;");
    if (chunked && kernel_.shape.empty()) {
      out_.Line("let u32 part = unit;");
    } else if (chunked) {
      // Neighbouring units take the same part of neighbouring rows, which may lie side by side.
      const std::string count = partial_ ? out_.Word(Elements(kernel_.shape)) : launch_[kChunks];
      out_.Line("let u32 part = unit ", partial_ ? "/ " : "% ", count, ";");
      out_.Line("unit = unit ", partial_ ? "% " : "/ ", count, ";");
    }
    out_.Unravel("row", "idx(unit)", kernel_.shape);
  }

  void Prepare(int index) {
    const Term& term = at(index);
    if (term.kind == Term::Kind::kConstant) {
      out_.Line("let ", TypeOf(term.format), " ", TermName(index), " = ",
                out_.Constant(term.format, term.bits), ";");
    } else if (term.has_strides() && term.kind != Term::Kind::kReduce) {
      const std::string offset = out_.Index(term.offset);
      out_.Line("let idx o", index, " = ", offset, out_.Steps("row", term.outer),
                partial_ && term.kind == Term::Kind::kStore ? " + idx(part);" : ";");
    }
  }

  // Those that the loop of `root` computes, in order.
  std::vector<int> TermsIn(int root) const {
    std::vector<bool> needed(root + 1);
    needed[root] = true;
    std::vector<int> terms;
    for (int term = root; term >= 0; --term) {
      const bool is_known = at(term).kind == Term::Kind::kConstant || !at(term).loop.empty();
      if (!needed[term] || (is_known && term != root)) continue;
      terms.insert(terms.begin(), term);
      for (const int operand : at(term).operands) needed[operand] = true;
    }
    return terms;
  }

  int BufferOf(int term) const {
    return static_cast<int>(std::ranges::find(buffers_, at(term).source) - buffers_.begin());
  }

  bool IsPlainLoad(int term) const {
    return at(term).kind == Term::Kind::kLoad && at(term).operands.empty();
  }

  // Declares its place at the loop's coordinates, and returns that name.
  std::string Locate(int index) {
    const Term& term = at(index);
    std::string& steps = steps_[index];
    if (steps.empty()) {
      steps = out_.Steps("at", term.inner);
      if (term.pick_length > 0) {
        const int operand = term.operands.back();
        absl::StrAppend(&steps, " + idx(picked_by_", TypeOf(at(operand).format), "(",
                        TermName(operand), ", ", out_.Word(term.pick_length), ")) * ");
        steps += out_.Index(term.pick_stride);
      }
    }
    out_.Line("let idx place", index, " = o", index, steps, ";");
    return absl::StrCat("place", index);
  }

  std::string Compute(int index) {
    const Term& term = at(index);
    if (term.kind == Term::Kind::kIndex) return "i32(" + Locate(index) + ")";
    if (term.kind == Term::Kind::kLoad) return out_.Load(BufferOf(index), Locate(index));
    return FormulaOf(term, kernel_.terms);
  }

  void Store(int index, const std::string& value) {
    const Term& store = at(index);
    if (store.pick_length == 0) {
      out_.Store(Locate(index), value);
      return;
    }
    out_.Line("if (", out_.Word(store.pick_length), " > u32(", TermName(store.operands[1]), ")) {");
    out_.Store(Locate(index), value);
    out_.Line("}");
  }

  void Accumulate(int index, const std::string& sum) {
    const Term& term = at(index);
    out_.Line(sum, " = ", Combine(term.operation, term.format, sum, TermName(term.operands[0])),
              ";");
  }

  // Its store rounds it anyway, and a GPU converts slowly.
  std::string ComputeForStore(int index) {
    Term term = at(index);
    if (term.kind != Term::Kind::kApply || !IsFloat(term.format) ||
        term.operation == v1::TENSOR_OPERATION_BITCAST) {
      return Compute(index);
    }
    term.format = Computed(term.format);
    return FormulaOf(term, kernel_.terms);
  }

  // The values of a loop's terms at its coordinates. `loaded` gives one that is at hand, or
  // nothing.
  void Declare(const std::vector<int>& terms, absl::FunctionRef<std::string(int)> loaded) {
    const Term& root = at(terms.back());
    for (const int term : std::span(terms).first(terms.size() - 1)) {
      const bool is_stored =
          root.kind == Term::Kind::kStore && term == root.operands[0] && root.pick_length == 0;
      std::string value = loaded(term);
      if (value.empty()) value = is_stored ? ComputeForStore(term) : Compute(term);
      out_.Line("let ", TypeOf(at(term).format), " ", TermName(term), " = ", value, ";");
    }
  }

  // For the element `r`, or with `unrolled` the `u`th from it, whose loads are done. A reduction
  // goes into `sum`.
  void Body(const std::vector<int>& terms, bool unrolled, const std::string& sum) {
    const int root = terms.back();
    out_.Unravel("at", unrolled ? "r + idx(u) * idx(lanes)" : "r", at(root).loop);
    Declare(terms, [&](int term) {
      return unrolled && IsPlainLoad(term) ? absl::StrCat("loaded", term, "[u]") : "";
    });
    if (at(root).kind == Term::Kind::kStore) {
      Store(root, TermName(at(root).operands[0]));
    } else {
      Accumulate(root, sum);
    }
  }

  void BeginUnrolled(int unroll, bool independent = true) {
    out_.Line(independent ? dialect_.unroll_pragma : "", "\nfor (int u = 0; u < ", unroll,
              "; ++u) {");
  }

  // What is loaded must fit in registers.
  int UnrollFor(const std::vector<int>& terms) const {
    const auto loads = std::ranges::count_if(terms, [&](int term) { return IsPlainLoad(term); });
    const auto is_wide = [&](int term) { return IsWide(at(term).format); };
    if (kernel_.Count(Term::Kind::kReduce) == 0) return ElementUnroll(kernel_, dialect_);
    if (std::ranges::any_of(terms, is_wide) || loads > 4) return dialect_.unroll;
    return std::max(dialect_.unroll, dialect_.row_unroll / (loads > 2 ? 2 : 1));
  }

  // Of `element`, for each `u`.
  void LoadAhead(const std::vector<int>& terms, int unroll, std::string_view element) {
    for (const int term : terms) {
      if (!IsPlainLoad(term)) continue;
      out_.Line("array ", TypeOf(at(term).format), " loaded", term, "[", unroll, "];");
    }
    BeginUnrolled(unroll);
    out_.Unravel("at", element, at(terms.back()).loop);
    for (const int term : terms) {
      if (IsPlainLoad(term)) out_.Line("loaded", term, "[u] = ", Compute(term), ";");
    }
    out_.Line("}");
  }

  // A short row is all remainder, and a GPU would wait for each of its loads in turn.
  void UnrolledRemainder(const std::vector<int>& terms) {
    out_.Line("for (; stop > r; r += ", dialect_.unroll, " * idx(lanes)) {");
    LoadAhead(terms, dialect_.unroll, "min(r + idx(u) * idx(lanes), stop - 1u)");
    BeginUnrolled(dialect_.unroll);
    out_.Line("if (stop > r + idx(u) * idx(lanes)) {");
    Body(terms, /*unrolled=*/true, TermName(terms.back()));
    out_.Line("}\n}\n}");
  }

  // Several loads are under way at once, and a processor gets vector code.
  void UnrolledLoop(const std::vector<int>& terms) {
    const int root = terms.back();
    const Term& loop = at(root);
    const bool reduces = loop.kind == Term::Kind::kReduce;
    const int unroll = UnrollFor(terms);
    out_.Line("if (stop > r + ", unroll - 1, " * idx(lanes)) {");
    if (reduces) {
      out_.Line("array ", TypeOf(loop.format), " sums[", unroll, "];");
      BeginUnrolled(unroll);
      out_.Line("sums[u] = ", TermName(root), ";\n}");
    }
    out_.Line("for (; stop > r + ", unroll - 1, " * idx(lanes); r += ", unroll, " * idx(lanes)) {");
    LoadAhead(terms, unroll, "r + idx(u) * idx(lanes)");
    BeginUnrolled(unroll);
    Body(terms, /*unrolled=*/true, "sums[u]");
    out_.Line("}\n}");
    if (reduces) {
      BeginUnrolled(unroll, /*independent=*/false);
      out_.Line(TermName(root), " = ",
                Combine(loop.operation, loop.format, TermName(root), "sums[u]"), ";\n}");
    }
    out_.Line("}");
  }

  // Here `r` counts the words of a row, which have `count` elements each.
  void WordLoop(const std::vector<int>& terms, int count) {
    const int root = terms.back();
    const int bits = 32 / count;
    const bool stores = at(root).kind == Term::Kind::kStore;
    const int unroll = std::min(UnrollFor(terms), stores ? 2 : 8);
    std::set<int> by_words;
    for (const int term : terms) {
      if (!FillsWords(at(term)) || BitsIn(at(term).format) != bits) continue;
      by_words.insert(term);
      out_.SetElement(BufferOf(term), "u32");
    }
    const auto word_at = [&](int term, int u) {
      return absl::Substitute("b$0[o$1 / $2u + r$3]", BufferOf(term), term, count, u);
    };
    out_.Line("for (; stop > r; r += ", unroll, "u * lanes) {");
    for (int u = 0; u < unroll; ++u) {
      out_.Line("let u32 r", u, " = min(r + ", u, "u * lanes, stop - 1u);");
      for (const int term : by_words) {
        if (term != root) out_.Line("let u32 word", term, "_", u, " = ", word_at(term, u), ";");
      }
    }
    for (int u = 0; u < unroll; ++u) {
      out_.Line("if (stop > r + ", u, "u * lanes) {\nlet u32 result = 0u;");
      for (int e = 0; e < count; ++e) {
        out_.Line("{\nlet idx at0 = r", u, " * ", count, "u + ", e, "u;");
        Declare(terms, [&](int term) {
          if (!by_words.contains(term)) return std::string();
          return Decode(at(term).format, absl::Substitute("((word$0_$1 >> $2u) & $3u)", term, u,
                                                          e * bits, (1U << bits) - 1));
        });
        const std::string value = TermName(at(root).operands[0]);
        if (stores) {
          out_.Line("result = result | (", Encode(at(root).format, value), " << ", e * bits, "u);");
        } else {
          Accumulate(root, TermName(root));
        }
        out_.Line("}");
      }
      if (stores) out_.Line(word_at(root, u), " = result;");
      out_.Line("}");
    }
    out_.Line("}");
  }

  void Loop(int root, bool chunked) {
    const Term& loop = at(root);
    const bool reduces = loop.kind == Term::Kind::kReduce;
    if (reduces) {
      out_.Line("let ", TypeOf(loop.format), " ", TermName(root), " = ",
                Identity(loop.operation, loop.format), ";");
    }
    const int in_word = std::exchange(in_word_, 1);
    out_.Line("{\nlet idx r = idx(lane);\nlet idx stop = idx(live * ",
              out_.Word(Elements(loop.loop) / in_word), ");");
    if (chunked) {
      out_.Line("let idx limit = idx((part + 1u) * ", launch_[kChunk], ");");
      out_.Line("r += idx(part * ", launch_[kChunk],
                ");\nstop = select(stop, limit, stop > limit);");
    }
    const std::vector<int> terms = TermsIn(root);
    const bool unrolls = in_word == 1 && UnrollFor(terms) > 1 && Elements(loop.loop) > 1;
    if (unrolls) UnrolledLoop(terms);
    if (in_word > 1) {
      WordLoop(terms, in_word);
    } else if (unrolls && dialect_.has_workgroups && kernel_.Count(Term::Kind::kReduce) > 0) {
      UnrolledRemainder(terms);
    } else {
      out_.Line("for (; stop > r; r += idx(lanes)) {");
      Body(terms, /*unrolled=*/false, TermName(root));
      out_.Line("}");
    }
    out_.Line("}");
    if (!reduces || !dialect_.has_workgroups) return;
    if (dialect_.has_warps) {
      out_.Line("if (", launch_[kLaneShift], " == 0u) {");
      JoinNeighbours(root);
      out_.Line("} else");
    }
    out_.Line("{");
    JoinLanes(root);
    out_.Line("}");
  }

  // As JoinLanes, with fewer barriers, where a unit's lanes are next to each other.
  void JoinNeighbours(int root) {
    const Term& loop = at(root);
    const std::string name = TermName(root);
    const auto join = [&](std::string_view widest) {
      out_.Line("for (u32 gap = ", widest, "; gap > 0u; gap >>= 1) {");
      out_.Line("let ", TypeOf(loop.format), " other = ",
                FromBits(loop.format, "exchange(" + ToBits(loop.format, name) + ", gap)"), ";");
      out_.Line(name, " = ", Combine(loop.operation, loop.format, name, "other"), ";\n}");
    };
    join("min(lanes, 32u) / 2u");
    out_.Line("if (lanes > 32u) {\nif (lane % 32u == 0u) scratch[tid / 32u] = ",
              out_.ToScratch(loop.format, name), ";");
    out_.Line("workgroupBarrier();\n", name, " = ",
              out_.FromScratch(loop.format, "(tid - lane) / 32u + (lane & (lanes / 32u - 1u))"),
              ";\nworkgroupBarrier();");
    join("lanes / 64u");
    out_.Line("}");
  }

  // Gives every lane of a unit the result of all.
  void JoinLanes(int root) {
    const Term& loop = at(root);
    const std::string name = TermName(root);
    const std::string& shift = launch_[kLaneShift];
    out_.Line("scratch[tid] = ", out_.ToScratch(loop.format, name), ";\nworkgroupBarrier();");
    out_.Line(
        "{\nlet u32 gap = lanes >> 1u;\nfor (; gap > 0u; gap = gap >> 1u) {\nif (gap > lane) {");
    out_.Line("let ", TypeOf(loop.format),
              " other = ", out_.FromScratch(loop.format, "tid + (gap << " + shift + ")"), ";");
    out_.Line(name, " = ", Combine(loop.operation, loop.format, name, "other"), ";");
    out_.Line("scratch[tid] = ", out_.ToScratch(loop.format, name),
              ";\n}\nworkgroupBarrier();\n}\n}");
    out_.Line(name, " = ", out_.FromScratch(loop.format, "tid - (lane << " + shift + ")"),
              ";\nworkgroupBarrier();");
  }

  const Expression& kernel_;
  const bool partial_;
  const Dialect& dialect_;
  // For the next loop.
  int in_word_;
  const std::vector<int> buffers_;
  Writer out_;
  std::array<std::string, kLaunchWords> launch_;
  // So that a term which is written twice has its parameters once.
  std::map<int, std::string> steps_;
};

}  // namespace

Source EmitFused(const Fused& fused, const Dialect& dialect, uint32_t max_threads) {
  return FusedEmitter(fused, dialect).Run(max_threads);
}

}  // namespace acceld::compile::tensor
