// Collects one kernel's text, and the numbers that it takes as parameters. No size appears in the
// text, so that one compile serves them all. Belongs to one thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/compiler/tensor/emit/dialect.h"
#include "server/compiler/tensor/graph/formats.h"
#include "server/compiler/tensor/graph/shape.h"
#include "server/compiler/tensor/plan/expression.h"

namespace acceld::compile::tensor {

struct Source {
  std::string text;
  std::vector<uint32_t> words;
};

// The variable that has a term's value. No language has such a word, as it may have an i32.
inline std::string TermName(int term) { return absl::StrCat("v", term); }
// For one of `terms` that applies an operation to earlier ones.
std::string FormulaOf(const Term& term, const std::vector<Term>& terms);

class Writer {
 public:
  // `buffers` has the format of each; the last is written.
  Writer(const Dialect& dialect, std::vector<Format> buffers);

  // Text that follows the buffers and the parameters, but comes before the kernel.
  void Define(std::string_view text) { definitions_ += text; }
  // For a buffer that the caller reaches by itself. Load still works if that is "u32".
  void SetElement(int buffer, std::string_view type) { elements_[buffer] = type; }

  template <typename... Parts>
  void Line(const Parts&... parts) {
    absl::StrAppend(&body_, parts..., "\n");
  }

  // These give a new parameter: a u32, or an idx.
  std::string Word(int64_t value);
  std::string Index(int64_t value);
  // A value from one or two new parameters.
  std::string Constant(Format format, uint64_t bits);
  // Declares the coordinates in `shape` of the idx `flat`, as `name`0 and so on.
  void Unravel(std::string_view name, std::string_view flat, const Shape& shape);
  // A sum to add to an idx, of those coordinates. Strides of 0 and 1 are written into it.
  std::string Steps(std::string_view name, std::span<const int64_t> strides);

  // `index` is a plain name.
  std::string LoadBits(int buffer, std::string_view index) const;
  std::string Load(int buffer, std::string_view index) const;
  std::string StoreText(std::string_view index, std::string_view value) const;
  void Store(std::string_view index, std::string_view value) { body_ += StoreText(index, value); }

  // Between a value and an element of scratch, which has 64 bits after WidenScratch.
  void WidenScratch() { has_wide_scratch_ = true; }
  std::string ToScratch(Format format, std::string_view value) const;
  std::string FromScratch(Format format, std::string_view index) const;

  // Where the language can say so, `groups` must fit a compute unit's registers at once.
  Source Finish(uint32_t threads, int64_t scratch_length, int groups = 1) &&;

 private:
  // Whether an element of that buffer is a part of a word.
  bool IsPacked(size_t buffer) const;

  const Dialect& dialect_;
  const std::vector<Format> buffers_;
  std::vector<std::string> elements_;
  bool has_wide_scratch_ = false;
  std::string definitions_;
  std::string body_;
  std::vector<uint32_t> words_;
};

}  // namespace acceld::compile::tensor
