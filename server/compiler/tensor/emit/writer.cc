#include "server/compiler/tensor/emit/writer.h"

#include <algorithm>
#include <utility>

#include "absl/strings/substitute.h"
#include "acceld/v1/device.pb.h"
#include "base/api/names.h"
#include "base/bytes.h"
#include "server/compiler/tensor/emit/formulas.h"

namespace acceld::compile::tensor {
namespace {

// Where a shader finds an element that is less than a word.
struct Fraction {
  Fraction(size_t buffer, Format format, std::string_view index) {
    const uint32_t bits = 8 * SizeOf(format);
    word = absl::Substitute("b$0[$1 / $2u]", buffer, index, 32 / bits);
    shift = absl::Substitute("($0 % $1u * $2u)", index, 32 / bits, bits);
    mask = absl::StrCat((1U << bits) - 1, "u");
  }

  std::string word;
  std::string shift;
  std::string mask;
};

constexpr std::string_view kAtomicWord = "atomic<u32>";

}  // namespace

std::string FormulaOf(const Term& term, const std::vector<Term>& terms) {
  std::vector<std::string> names(term.operands.size());
  std::ranges::transform(term.operands, names.begin(), TermName);
  return Formula(term.operation, term.format, terms[term.operands.back()].format, names);
}

Writer::Writer(const Dialect& dialect, std::vector<Format> buffers)
    : dialect_(dialect), buffers_(std::move(buffers)) {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const uint32_t size = SizeOf(buffers_[i]);
    const bool has_words = dialect.is_shader && (size > 4 || !dialect.has_narrow_storage);
    elements_.push_back(absl::StrCat("u", has_words ? 32 : 8 * size));
  }
  if (dialect.format == v1::KERNEL_FORMAT_WGSL && IsPacked(buffers_.size() - 1))
    elements_.back() = kAtomicWord;
}

bool Writer::IsPacked(size_t buffer) const {
  return SizeOf(buffers_[buffer]) < 4 &&
         (elements_[buffer] == "u32" || elements_[buffer] == kAtomicWord);
}

std::string Writer::Word(int64_t value) {
  const size_t number = words_.size();
  words_.push_back(value);
  return dialect_.is_shader ? absl::Substitute("p[$0][$1]", number / 4, number % 4)
                            : absl::StrCat("p", number);
}

// A stride may be negative, and an idx wider than a word.
std::string Writer::Index(int64_t value) { return "idx(i32(" + Word(value) + "))"; }

std::string Writer::Constant(Format format, uint64_t bits) {
  const std::string low = Word(static_cast<uint32_t>(bits));
  if (!IsWide(format)) return FromBits(format, low);
  return FromBits(format, absl::StrCat("join_words(", low, ", ", Word(bits >> 32), ")"));
}

void Writer::Unravel(std::string_view name, std::string_view flat, const Shape& shape) {
  if (shape.empty()) return;
  Line("let idx ", name, "0 = ", flat, ";");
  for (size_t axis = shape.size() - 1; axis > 0; --axis) {
    const std::string length = Word(shape[axis]);
    Line("let idx ", name, axis, " = idx(u32(", name, "0) % ", length, ");");
    Line(name, "0 = idx(u32(", name, "0) / ", length, ");");
  }
}

std::string Writer::Steps(std::string_view name, std::span<const int64_t> strides) {
  std::string sum;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (strides[axis] == 0) continue;
    absl::StrAppend(&sum, " + ", name, axis);
    if (strides[axis] != 1) absl::StrAppend(&sum, " * ", Index(strides[axis]));
  }
  return sum;
}

std::string Writer::LoadBits(int buffer, std::string_view index) const {
  if (dialect_.is_shader && IsWide(buffers_[buffer]))
    return absl::Substitute("join_words(b$0[2u * $1], b$0[2u * $1 + 1u])", buffer, index);
  if (!IsPacked(buffer))
    return absl::Substitute(dialect_.is_shader ? "u32(b$0[$1])" : "b$0[$1]", buffer, index);
  Fraction part(buffer, buffers_[buffer], index);
  if (elements_[buffer] == kAtomicWord) part.word = "atomicLoad(&" + part.word + ")";
  return absl::Substitute("(($0 >> $1) & $2)", part.word, part.shift, part.mask);
}

std::string Writer::Load(int buffer, std::string_view index) const {
  return Decode(buffers_[buffer], LoadBits(buffer, index));
}

std::string Writer::StoreText(std::string_view index, std::string_view value) const {
  const size_t buffer = buffers_.size() - 1;
  const std::string bits = Encode(buffers_[buffer], value);
  if (!dialect_.is_shader) return absl::Substitute("b$0[$1] = $2;\n", buffer, index, bits);
  if (IsWide(buffers_[buffer])) {
    return absl::Substitute("b$0[2u * $1] = low_word($2);\nb$0[2u * $1 + 1u] = high_word($2);\n",
                            buffer, index, bits);
  }
  if (!IsPacked(buffer))
    return absl::Substitute("b$0[$1] = $2($3);\n", buffer, index, elements_[buffer], bits);
  // Other threads write the rest of the word.
  const Fraction part(buffer, buffers_[buffer], index);
  return absl::Substitute("atomicAnd($0$1, ~($2 << $3));\natomicOr($0$1, $4 << $3);\n",
                          elements_[buffer] == kAtomicWord ? "&" : "", part.word, part.mask,
                          part.shift, bits);
}

std::string Writer::ToScratch(Format format, std::string_view value) const {
  const std::string bits = ToBits(format, value);
  return has_wide_scratch_ && !IsWide(format) ? "join_words(" + bits + ", 0u)" : bits;
}

std::string Writer::FromScratch(Format format, std::string_view index) const {
  const std::string bits = absl::StrCat("scratch[", index, "]");
  return FromBits(format, has_wide_scratch_ && !IsWide(format) ? "low_word(" + bits + ")" : bits);
}

Source Writer::Finish(uint32_t threads, int64_t scratch_length, int groups) && {
  std::string buffers;
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const bool written = i + 1 == buffers_.size();
    absl::SubstituteAndAppend(&buffers, written ? dialect_.output : dialect_.input, i, elements_[i],
                              i + 1);
  }
  std::string parameters;
  if (dialect_.is_shader) {
    words_.resize(RoundUp(words_.size(), 4));
    parameters = absl::StrCat(words_.size() / 4);
  } else {
    for (size_t i = 0; i < words_.size(); ++i)
      absl::StrAppend(&parameters, i > 0 ? ", " : "", "u32 p", i);
  }
  const std::string kernel =
      absl::Substitute(dialect_.kernel, buffers, parameters, threads, scratch_length, body_,
                       has_wide_scratch_ ? "w64" : "u32", definitions_, groups,
                       words_.size() <= dialect_.pushed_words ? "push_constant" : "binding = 0");
  return {Render(dialect_, kernel), std::move(words_)};
}

}  // namespace acceld::compile::tensor
