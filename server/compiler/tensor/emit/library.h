// The functions that kernels call, from integers.txt and floats.txt. Thread-safe.
//
// Both are in the language of dialect.h. A line that ends with `,` or `|` goes on in the next.
// floats.txt is read twice: with `real` for f32, and for f64, where its functions' names end in _64
// and its literals are f64. It also has these forms:
//
//   [[a; b]]                a for f32, and b for f64
//   32: LINE, 64: LINE      a line for only one of them
//   define NAME TEXT        NAME stands for TEXT
//   series q(x) = a, b | c  declares q as a + b x + c x^2. An f32 stops at the bar.
//   table t = a, b | c      declares an array of u32 in the same way
#pragma once

#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"

namespace acceld::compile::tensor {

struct Dialect;

class Library {
 public:
  Library() = default;
  explicit Library(const Dialect& dialect);

  // The functions that `text` needs, each after those that it calls.
  std::string DefinitionsFor(std::string_view text) const;

 private:
  // In the dialect's syntax, by name.
  absl::flat_hash_map<std::string, std::string> functions_;
};

}  // namespace acceld::compile::tensor
