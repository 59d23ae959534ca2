#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/api/names.h"
#include "base/bytes.h"
#include "server/compiler/tensor/emit/dialect.h"
#include "server/compiler/tensor/emit/emitter.h"
#include "server/compiler/tensor/emit/formulas.h"
#include "server/compiler/tensor/emit/writer.h"
#include "server/compiler/tensor/graph/formats.h"
#include "server/compiler/tensor/graph/shape.h"
#include "server/compiler/tensor/kernels_text.h"
#include "server/compiler/tensor/plan/expression.h"
#include "server/compiler/tensor/plan/plan.h"

namespace acceld::compile::tensor {
namespace {

// Writes the call of attention.cu's Attend.
class AttentionEmitter {
 public:
  AttentionEmitter(const Attention& attention, const Dialect& dialect)
      : attention_(attention), out_(dialect, FormatsOf(attention)) {}

  Tiled Run() && {
    const int64_t key_panels = Attention::Panels(attention_.depth);
    const int64_t value_panels = Attention::Panels(attention_.width);
    const int64_t panels = key_panels + value_panels;
    out_.Define(
        absl::StrFormat("#define ELEMENT \"%s\"\n#define KEY_PANELS %d\n#define VALUE_PANELS %d\n"
                        "#define KEYS %d\n#define THREADS %d\n#define SMALL_LOGITS %v\n%s",
                        NameOf(attention_.queries.format), key_panels, value_panels, kKeys,
                        kThreads, attention_.logit_format == kF16, kAttentionText));
    const int64_t blocks = DivideUp(attention_.m, kThreads / 2);
    const int64_t groups = Elements(attention_.batch) * blocks;
    out_.Line("if (wg >= ", out_.Word(groups), ") return;");
    out_.Line("let u32 blocks = ", out_.Word(blocks), ";\nlet u32 matrix = wg / blocks;");
    out_.Unravel("batch", "matrix", attention_.batch);
    DeclareMatrix(0, attention_.queries, attention_.m, attention_.depth);
    DeclareMatrix(1, attention_.keys, attention_.n, attention_.depth);
    DeclareMatrix(2, attention_.values, attention_.n, attention_.width);
    out_.Line("Attend(matrix0, matrix1, matrix2, wg % blocks * (THREADS / 2),");
    WriteLogit();
    out_.Line(", [&](f32 value, u32 row, u32 column) {");
    out_.Line("let idx place = (matrix * matrix0.rows + row) * matrix2.columns + column;");
    out_.Store("place", "value");
    out_.Line("});");
    return {
        .source = std::move(out_).Finish(kThreads, 1,
                                         panels <= 2   ? 4
                                         : panels <= 4 ? 3
                                                       : 1),
        .groups = groups,
        .threads = kThreads,
        // Two stages, the queries, and padding to align them.
        .shared_bytes = static_cast<uint32_t>(
            (2 * panels * kKeys + key_panels * kThreads / 2) * 2 * Attention::kPanelWidth + 1024)};
  }

 private:
  static constexpr uint32_t kThreads = 128;
  static constexpr int64_t kKeys = 64;

  static std::vector<Format> FormatsOf(const Attention& attention) {
    std::vector<Format> formats(3, attention.queries.format);
    for (const Term& term : attention.logits) {
      if (Attention::ReadsBuffer(term)) formats.push_back(term.format);
    }
    formats.push_back(attention.queries.format);
    return formats;
  }

  // Where this workgroup's matrix begins.
  std::string Start(const Term& view) {
    const std::string offset = out_.Index(view.offset);
    return offset + out_.Steps("batch", std::span(view.outer).first(attention_.batch.size()));
  }

  void DeclareMatrix(int buffer, const Term& view, int64_t rows, int64_t columns) {
    out_.Line("const Matrix matrix", buffer, " = {b", buffer, " + (", Start(view), "),");
    for (const int64_t word : {rows, columns, view.outer.end()[-2]})
      out_.Line(out_.Word(word), ",");
    out_.Line("};");
  }

  void WriteLogit() {
    const std::vector<Term>& terms = attention_.logits;
    out_.Line("[&](f32 score, u32 at0, u32 at1) {");
    int buffer = 3;
    for (int index = 0; const Term& term : terms) {
      std::string value;
      if (term.kind == Term::Kind::kConstant) {
        value = out_.Constant(term.format, term.bits);
      } else if (term.kind == Term::Kind::kApply) {
        value = FormulaOf(term, terms);
      } else if (term.source == Attention::kScores) {
        value = Decode(term.format, Encode(term.format, "score"));
      } else {
        const std::string place = absl::StrCat("place", index);
        const std::string start = Start(term);
        out_.Line("let idx ", place, " = ", start, out_.Steps("at", std::span(term.outer).last(2)),
                  ";");
        value = term.kind == Term::Kind::kIndex ? "i32(" + place + ")" : out_.Load(buffer++, place);
      }
      out_.Line("let ", TypeOf(term.format), " ", TermName(index++), " = ", value, ";");
    }
    out_.Line("return ", TermName(static_cast<int>(terms.size()) - 1), ";\n}");
  }

  const Attention& attention_;
  Writer out_;
};

}  // namespace

Tiled EmitAttention(const Attention& attention, const Dialect& dialect) {
  return AttentionEmitter(attention, dialect).Run();
}

}  // namespace acceld::compile::tensor
