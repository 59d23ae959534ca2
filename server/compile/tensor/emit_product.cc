#include "absl/functional/function_ref.h"
#include "base/names.h"
#include "server/compile/tensor/emitter.h"
#include "server/compile/tensor/formulas.h"

namespace acceld::compile::tensor {
namespace {

// A workgroup of side x side threads computes one tile of the result, and each thread rows x
// columns of that. It goes along k in steps of `depth`, with both operands' parts in scratch.
class ProductEmitter {
 public:
  ProductEmitter(const Product& product, const Dialect& dialect, uint32_t max_threads)
      : product_(product),
        dialect_(dialect),
        side_(max_threads >= 256  ? 16
              : max_threads >= 64 ? 8
                                  : 1),
        rows_(dialect.has_workgroups ? 4 : 32),
        columns_(dialect.has_workgroups ? 4 : 64),
        depth_(dialect.has_workgroups ? 16 : 64),
        format_(product.a.format),
        // Integers wrap around.
        sum_format_(IsFloat(format_) || IsWide(format_) ? Computed(format_) : kU32),
        out_(dialect, {format_, format_, format_}) {
    if (IsWide(format_)) out_.WidenScratch();
  }

  Tiled Run() && {
    const int64_t down = DivideUp(product_.m, side_ * rows_);
    const int64_t along = DivideUp(product_.n, side_ * columns_);
    const int64_t groups = Elements(product_.batch) * down * along;
    out_.Line("let u32 down = ", out_.Word(down), ";");
    out_.Line("let u32 along = ", out_.Word(along), ";");
    out_.Line("let u32 live = u32(", out_.Word(groups), " > wg);");
    out_.Line("let u32 m = live * ", out_.Word(product_.m), ";");
    out_.Line("let u32 n = live * ", out_.Word(product_.n), ";");
    out_.Line("let u32 k = ", out_.Word(product_.k), ";");
    out_.Line("let u32 top = wg / along % down * ", side_ * rows_, "u;");
    out_.Line("let u32 left = wg % along * ", side_ * columns_, "u;");
    out_.Line("let u32 matrix = wg / along / down;");
    out_.Unravel("batch", "idx(matrix)", product_.batch);
    out_.Line("array ", TypeOf(sum_format_), " sums[", rows_ * columns_, "];");
    Repeat("e", rows_ * columns_, [&](const std::string& e) {
      out_.Line("sums[", e, "] = ", Literal(sum_format_, 0), ";");
    });
    out_.Line("let u32 front = 0u;\nfor (; k > front; front += ", depth_, "u) {");
    Fetch(0, product_.a, {"top", "m", side_ * rows_}, {"front", "k", depth_}, 0);
    Fetch(1, product_.b, {"front", "k", depth_}, {"left", "n", side_ * columns_}, b_start());
    out_.Line("workgroupBarrier();");
    Accumulate();
    out_.Line("workgroupBarrier();\n}");
    StoreSums();
    const uint32_t threads = side_ * side_;
    return {std::move(out_).Finish(threads, b_start() + depth_ * side_ * columns_), groups,
            threads};
  }

 private:
  struct Side {
    std::string_view start;
    std::string_view end;
    int64_t length;
  };

  int64_t b_start() const { return depth_ * side_ * rows_; }

  // Registers cannot be indexed, so for a GPU this writes the body once for each value.
  void Repeat(const std::string& name, int64_t count,
              absl::FunctionRef<void(const std::string&)> body) {
    if (!dialect_.has_workgroups) {
      out_.Line("for (idx ", name, " = 0; ", name, " < ", count, "; ++", name, ") {");
      body(name);
      out_.Line("}");
      return;
    }
    for (int64_t value = 0; value < count; ++value) {
      out_.Line("{");
      body(absl::StrCat(value, "u"));
      out_.Line("}");
    }
  }

  // Into scratch, row by row, with zeros beyond the matrix.
  void Fetch(int buffer, const Term& view, const Side& rows, const Side& columns, int64_t start) {
    const std::span<const int64_t> strides = view.outer;
    std::string place = out_.Index(view.offset);
    place += out_.Steps("batch", strides.first(strides.size() - 2));
    place += out_.Steps("at", strides.last(2));
    const auto fetch = [&](const std::string& row, const std::string& column) {
      out_.Line("let idx at0 = idx(", rows.start, ") + ", row, ";");
      out_.Line("let idx at1 = idx(", columns.start, ") + ", column, ";");
      out_.Line(IsWide(format_) ? "let w64 bits = join_words(0u, 0u);" : "let u32 bits = 0u;");
      out_.Line("if (idx(", rows.end, ") > at0 && idx(", columns.end, ") > at1) {");
      out_.Line("let idx place = ", place,
                ";\nbits = ", ToBits(format_, out_.Load(buffer, "place")), ";\n}");
      out_.Line("scratch[", start, "u + ", row, " * ", columns.length, "u + ", column, "] = bits;");
    };
    if (!dialect_.has_workgroups) {
      Repeat("i", rows.length, [&](const std::string& i) {
        Repeat("j", columns.length, [&](const std::string& j) { fetch(i, j); });
      });
      return;
    }
    Repeat("", rows.length * columns.length / (side_ * side_), [&](const std::string& round) {
      out_.Line("let u32 e = tid + ", round, " * ", side_ * side_, "u;");
      fetch(absl::StrCat("e / ", columns.length, "u"), absl::StrCat("e % ", columns.length, "u"));
    });
  }

  // Of the tile. A thread's rows and columns are `side_` apart.
  std::string Row(const std::string& i) const {
    return absl::StrCat("(tid / ", side_, "u + ", i, " * ", side_, "u)");
  }
  std::string Column(const std::string& j) const {
    return absl::StrCat("(tid % ", side_, "u + ", j, " * ", side_, "u)");
  }
  std::string Sum(const std::string& i, const std::string& j) const {
    return absl::StrCat("sums[", i, " * ", columns_, "u + ", j, "]");
  }

  void Accumulate() {
    const auto add_row = [&](const std::string& i) {
      out_.Line("let ", TypeOf(sum_format_), " a = ",
                FromBits(sum_format_, absl::StrCat("scratch[", Row(i), " * ", depth_, "u + d]")),
                ";");
      Repeat("j", columns_, [&](const std::string& j) {
        const std::string b = absl::StrCat("scratch[", b_start(), "u + d * ", side_ * columns_,
                                           "u + ", Column(j), "]");
        if (IsInteger(format_) && IsWide(format_)) {
          out_.Line(Sum(i, j), " = add_wide(", Sum(i, j), ", multiply_wide(a, ", b, "));");
        } else {
          out_.Line(Sum(i, j), " += a * ", FromBits(sum_format_, b), ";");
        }
      });
    };
    const std::string deeper =
        absl::StrCat("let idx d = idx(0u);\nfor (; idx(", depth_, "u) > d; d += idx(1u)) {");
    if (dialect_.has_workgroups) {
      out_.Line(deeper);
      Repeat("i", rows_, add_row);
      out_.Line("}");
      return;
    }
    // A processor keeps one row of sums in its registers.
    Repeat("i", rows_, [&](const std::string& i) {
      out_.Line("if (top + ", i, " >= m) break;\n", deeper);
      add_row(i);
      out_.Line("}");
    });
  }

  void StoreSums() {
    Repeat("i", rows_, [&](const std::string& i) {
      Repeat("j", columns_, [&](const std::string& j) {
        out_.Line("let u32 y = top + u32", Row(i), ";\nlet u32 x = left + u32", Column(j), ";");
        out_.Line("if (m > y && n > x) {\nlet idx place = idx((matrix * m + y) * n + x);");
        out_.Store("place", Sum(i, j));
        out_.Line("}");
      });
    });
  }

  const Product& product_;
  const Dialect& dialect_;
  const int64_t side_;
  const int64_t rows_;
  const int64_t columns_;
  const int64_t depth_;
  const Format format_;
  const Format sum_format_;
  Writer out_;
};

}  // namespace

Tiled EmitProduct(const Product& product, const Dialect& dialect, uint32_t max_threads) {
  return ProductEmitter(product, dialect, max_threads).Run();
}

}  // namespace acceld::compile::tensor
