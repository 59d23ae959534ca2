// Collects one kernel's text, and the numbers that it takes as parameters. No size appears in the
// text, so that one compile serves them all. Belongs to one thread.
#pragma once

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/compile/tensor/dialect.h"
#include "server/compile/tensor/expression.h"

namespace acceld::compile::tensor {

struct Source {
  std::string text;
  std::vector<uint32_t> words;
};

class Writer {
 public:
  // `buffers` has the format of each; the last is written.
  Writer(const Dialect& dialect, std::vector<Format> buffers)
      : dialect_(dialect), buffers_(std::move(buffers)) {}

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
  std::string Load(int buffer, std::string_view index) const;
  void Store(std::string_view index, std::string_view value);

  // Between a value and an element of scratch, which has 64 bits after WidenScratch.
  void WidenScratch() { has_wide_scratch_ = true; }
  std::string ToScratch(Format format, std::string_view value) const;
  std::string FromScratch(Format format, std::string_view index) const;

  Source Finish(uint32_t threads, int64_t scratch_length) &&;

 private:
  const Dialect& dialect_;
  const std::vector<Format> buffers_;
  bool has_wide_scratch_ = false;
  std::string body_;
  std::vector<uint32_t> words_;
};

}  // namespace acceld::compile::tensor
