#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/device.pb.h"
#include "base/api/names.h"
#include "base/bytes.h"
#include "server/compiler/tensor/emit/dialect.h"
#include "server/compiler/tensor/emit/emitter.h"
#include "server/compiler/tensor/emit/formulas.h"
#include "server/compiler/tensor/emit/writer.h"
#include "server/compiler/tensor/graph/formats.h"
#include "server/compiler/tensor/graph/shape.h"
#include "server/compiler/tensor/plan/expression.h"
#include "server/compiler/tensor/plan/plan.h"

namespace acceld::compile::tensor {
namespace {

// A workgroup of side x side threads computes one tile of the result, and each thread rows x
// columns of that. It goes along k in steps of `depth`, with both operands' parts in scratch.
struct Tile {
  int64_t side = 1;
  int64_t rows = 32;
  int64_t columns = 64;
  int64_t depth = 64;
};

// A GPU's thread has runs of this many neighbouring rows and columns, which it loads at once.
constexpr int64_t kRun = 4;

// On a GPU there are two stages of both parts. Each has a line for each k, and a gap after that
// spreads the lines over the memory's banks.
int64_t ScratchLength(const Tile& tile, bool has_workgroups) {
  const int64_t lines = tile.side * (tile.rows + tile.columns);
  return tile.depth * (has_workgroups ? 2 * (lines + 2 * kRun) : lines);
}

Tile TileFor(const Product& product, const Dialect& dialect, const v1::DeviceLimits& limits,
             uint32_t max_threads) {
  if (!dialect.has_workgroups) return {};
  const bool is_wide = IsWide(product.a.format);
  const int64_t side = max_threads >= 256 ? 16 : max_threads >= 64 ? 8 : 1;
  // Large tiles load less for each sum, but a GPU needs a hundred of them.
  const bool is_large = !is_wide && std::min(product.m, product.n) > 64 &&
                        Elements(product.batch) * product.m * product.n >= 1 << 20;
  Tile tile{side, is_large ? 2 * kRun : kRun, is_large ? 2 * kRun : kRun, 16};
  // No language lets a kernel declare more.
  const int64_t bytes = std::min<int64_t>(limits.max_shared_bytes(), 48 << 10);
  while (tile.depth > kRun && ScratchLength(tile, true) * (is_wide ? 8 : 4) > bytes)
    tile.depth /= 2;
  return tile;
}

class ProductEmitter {
 public:
  ProductEmitter(const Product& product, const Dialect& dialect, const Tile& tile)
      : product_(product),
        dialect_(dialect),
        tile_(tile),
        format_(product.a.format),
        // Integers wrap around.
        sum_format_(IsFloat(format_) || IsWide(format_) ? Computed(format_) : kU32),
        out_(dialect, {format_, format_, format_}) {
    if (IsWide(format_)) out_.WidenScratch();
  }

  Tiled Run() && {
    const int64_t down = DivideUp(product_.m, tile_.side * tile_.rows);
    const int64_t along = DivideUp(product_.n, tile_.side * tile_.columns);
    const int64_t groups = Elements(product_.batch) * down * along;
    out_.Line("let u32 down = ", out_.Word(down), ";");
    out_.Line("let u32 along = ", out_.Word(along), ";");
    // A workgroup beyond the last tile repeats the first, and stores nothing.
    out_.Line("let u32 live = u32(", out_.Word(groups), " > wg);\nlet u32 tile = wg * live;");
    out_.Line("let u32 m = ", out_.Word(product_.m), ";");
    out_.Line("let u32 n = ", out_.Word(product_.n), ";");
    out_.Line("let u32 k = ", out_.Word(product_.k), ";");
    out_.Line("let u32 top = tile / along % down * ", tile_.side * tile_.rows, "u;");
    out_.Line("let u32 left = tile % along * ", tile_.side * tile_.columns, "u;");
    out_.Line("let u32 matrix = tile / along / down;");
    out_.Unravel("batch", "idx(matrix)", product_.batch);
    out_.Line("array ", TypeOf(sum_format_), " sums[", tile_.rows * tile_.columns, "];");
    Repeat("e", tile_.rows * tile_.columns, [&](const std::string& e) {
      out_.Line("sums[", e, "] = ", Literal(sum_format_, 0), ";");
    });
    const Operand a = Describe(0, product_.a, "top", "m", tile_.side * tile_.rows);
    const Operand b = Describe(1, product_.b, "left", "n", tile_.side * tile_.columns);
    if (dialect_.has_workgroups) {
      MultiplyOnGpu(a, b);
    } else {
      MultiplyOnProcessor(a, b);
    }
    StoreSums();
    const auto threads = static_cast<uint32_t>(tile_.side * tile_.side);
    return {std::move(out_).Finish(threads, ScratchLength(tile_, dialect_.has_workgroups)), groups,
            threads};
  }

 private:
  struct Operand {
    int buffer;
    // Of its element at0 along the tile's side, and at1 along k.
    std::string place;
    // Along that side: where the tile begins, where the matrix ends, and the tile's length.
    std::string start;
    std::string end;
    int64_t length;
    // Whether its neighbours in memory are along k.
    bool by_k;
  };

  Operand Describe(int buffer, const Term& view, const char* start, const char* end,
                   int64_t length) {
    Shape strides(view.outer.end() - 2, view.outer.end());
    if (buffer == 1) std::swap(strides[0], strides[1]);
    std::string place = out_.Index(view.offset);
    place += out_.Steps("batch", std::span(view.outer).first(view.outer.size() - 2));
    place += out_.Steps("at", strides);
    return {buffer, place, start, end, length, strides[0] != 1};
  }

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

  // Beyond k it gives 0. Beyond the other axis it gives the last element, for sums that are
  // dropped.
  void Fetch(const Operand& from, std::string_view outer, std::string_view inner,
             std::string_view target) {
    out_.Line("let idx at0 = idx(", from.start, ") + idx(", outer, ");");
    out_.Line("at0 = select(idx(", from.end, " - 1u), at0, idx(", from.end, ") > at0);");
    out_.Line("let idx at1 = idx(front) + idx(", inner, ");");
    out_.Line(target, IsWide(format_) ? " = join_words(0u, 0u);" : " = 0u;");
    out_.Line("if (idx(k) > at1) {\nlet idx place = ", from.place, ";");
    out_.Line(target, " = ", ToBits(format_, out_.Load(from.buffer, "place")), ";\n}");
  }

  std::string Sum(const std::string& i, const std::string& j) const {
    return absl::StrCat("sums[", i, " * ", tile_.columns, "u + ", j, "]");
  }

  void Accumulate(const std::string& sum, std::string_view a_at, std::string_view b_at) {
    const std::string a = FromBits(sum_format_, a_at);
    const std::string b = FromBits(sum_format_, b_at);
    if (IsInteger(format_) && IsWide(format_)) {
      out_.Line(sum, " = add_wide(", sum, ", multiply_wide(", a, ", ", b, "));");
    } else {
      out_.Line(sum, " += ", a, " * ", b, ";");
    }
  }

  // It keeps one row of sums in its registers.
  void MultiplyOnProcessor(const Operand& a, const Operand& b) {
    const std::string a_at = absl::StrCat("scratch[i * ", tile_.depth, " + d]");
    const std::string b_at =
        absl::StrCat("scratch[", a.length * tile_.depth, " + d * ", b.length, " + j]");
    out_.Line("for (u32 front = 0; k * live > front; front += ", tile_.depth, ") {");
    Repeat("i", a.length, [&](const std::string& i) {
      Repeat("d", tile_.depth, [&](const std::string& d) { Fetch(a, i, d, a_at); });
    });
    Repeat("d", tile_.depth, [&](const std::string& d) {
      Repeat("j", b.length, [&](const std::string& j) { Fetch(b, j, d, b_at); });
    });
    Repeat("i", a.length, [&](const std::string& i) {
      out_.Line("if (top + i >= m) break;");
      Repeat("d", tile_.depth, [&](const std::string&) {
        Repeat("j", b.length, [&](const std::string& j) { Accumulate(Sum(i, j), a_at, b_at); });
      });
    });
    out_.Line("}");
  }

  int64_t Rounds(const Operand& operand) const {
    return operand.length * tile_.depth / (tile_.side * tile_.side);
  }

  // For each element of an operand's part that this thread moves: its two coordinates, and the
  // register that it passes through.
  void ForEachShare(const Operand& operand,
                    absl::FunctionRef<void(std::string, std::string, std::string)> body) {
    Repeat("", Rounds(operand), [&](const std::string& round) {
      out_.Line("let u32 e = tid + ", round, " * ", tile_.side * tile_.side, "u;");
      const int64_t line = operand.by_k ? tile_.depth : operand.length;
      body(absl::StrCat(operand.by_k ? "e / " : "e % ", line, "u"),
           absl::StrCat(operand.by_k ? "e % " : "e / ", line, "u"),
           absl::StrCat("next", operand.buffer, "[", round, "]"));
    });
  }

  // The next parts are on their way into registers while those in scratch are multiplied.
  void MultiplyOnGpu(const Operand& a, const Operand& b) {
    const char* bits = IsWide(format_) ? "w64" : "u32";
    const auto scratch = [&](const Operand& operand, std::string_view outer,
                             std::string_view inner) {
      return absl::StrCat("scratch[stage + ", operand.buffer * tile_.depth * (a.length + kRun),
                          "u + ", inner, " * ", operand.length + kRun, "u + ", outer, "]");
    };
    const auto fetch_next = [&] {
      for (const Operand* each : {&a, &b}) {
        ForEachShare(*each, [&](const auto& outer, const auto& inner, const auto& next) {
          Fetch(*each, outer, inner, next);
        });
      }
    };
    // 32 neighbouring threads are 4 x 8 of the tile, and so read few distinct words.
    const int64_t width = std::min<int64_t>(tile_.side, 8);
    out_.Line("let u32 ty = tid / ", 4 * tile_.side, "u * 4u + tid / ", width, "u % 4u;");
    out_.Line("let u32 tx = tid / 32u % ", tile_.side / width, "u * 8u + tid % ", width, "u;");
    out_.Line("array ", bits, " next0[", Rounds(a), "];\narray ", bits, " next1[", Rounds(b), "];");
    out_.Line("let u32 front = 0u;");
    fetch_next();
    out_.Line("for (; k > front;) {\nlet u32 stage = front / ", tile_.depth, "u % 2u * ",
              ScratchLength(tile_, true) / 2, "u;");
    for (const Operand* each : {&a, &b}) {
      ForEachShare(*each, [&](const auto& outer, const auto& inner, const auto& next) {
        out_.Line(scratch(*each, outer, inner), " = ", next, ";");
      });
    }
    out_.Line("workgroupBarrier();\nfront += ", tile_.depth, "u;");
    fetch_next();
    out_.Line("let u32 d = 0u;\n", dialect_.unroll_pragma, "\nfor (; ", tile_.depth,
              "u > d; d += 1u) {");
    out_.Line("array ", bits, " a[", tile_.rows, "];\narray ", bits, " b[", tile_.columns, "];");
    Repeat("", tile_.rows, [&](const std::string& i) {
      out_.Line("a[", i, "] = ", scratch(a, Within("ty", i), "d"), ";");
    });
    Repeat("", tile_.columns, [&](const std::string& j) {
      out_.Line("b[", j, "] = ", scratch(b, Within("tx", j), "d"), ";");
    });
    Repeat("", tile_.rows, [&](const std::string& i) {
      Repeat("", tile_.columns,
             [&](const std::string& j) { Accumulate(Sum(i, j), "a[" + i + "]", "b[" + j + "]"); });
    });
    out_.Line("}\n}");
  }

  // Where a thread's row or column `index` is in the tile.
  std::string Within(std::string_view thread, const std::string& index) const {
    if (!dialect_.has_workgroups) return index;
    return absl::StrCat(thread, " * ", kRun, "u + (", index, " / ", kRun, "u * ", kRun * tile_.side,
                        "u + ", index, " % ", kRun, "u)");
  }

  void StoreSums() {
    Repeat("i", tile_.rows, [&](const std::string& i) {
      Repeat("j", tile_.columns, [&](const std::string& j) {
        out_.Line("let u32 y = top + u32(", Within("ty", i), ");");
        out_.Line("let u32 x = left + u32(", Within("tx", j), ");");
        out_.Line("if (m * live > y && n > x) {\nlet idx place = idx((matrix * m + y) * n + x);");
        out_.Store("place", Sum(i, j));
        out_.Line("}");
      });
    });
  }

  const Product& product_;
  const Dialect& dialect_;
  const Tile tile_;
  const Format format_;
  const Format sum_format_;
  Writer out_;
};

}  // namespace

Tiled EmitProduct(const Product& product, const Dialect& dialect, const v1::DeviceLimits& limits,
                  uint32_t max_threads) {
  return ProductEmitter(product, dialect, TileFor(product, dialect, limits, max_threads)).Run();
}

}  // namespace acceld::compile::tensor
