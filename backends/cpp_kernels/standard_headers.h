// Substitutes for the standard headers, which NVRTC and hiprtc lack or cannot read. Thread-safe.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "backends/cpp_kernels/survey.h"

namespace acceld::backend {

// Their text, by name.
using Headers = std::map<std::string, std::string>;

// Those of C declare what device code can use, as "math.h" and "cmath" alike. Those that only host
// code can use are empty, and so are those of C++, which each compiler fills in its own way.
const Headers& StandardHeaders();

// The functions of <cmath> that take only floating-point numbers, separated by spaces.
extern const std::string_view kUnaryMathFunctions;
extern const std::string_view kBinaryMathFunctions;

// nvcc and hipcc include standard headers before any source, and sources rely on that.
struct ImpliedHeaders {
  static ImpliedHeaders Of(const Survey& survey);

  // Whether they may be the cause of an error. A source that was written for a run-time compiler
  // may declare those names in its own way.
  bool AreMentionedIn(std::string_view log) const;

  // It includes only the headers whose names the source uses, so that it costs the others nothing.
  // It also defines __STANDARD_POW for a source that calls `pow`, and __STANDARD_UNUSED for one
  // that has no use for the headers of C++.
  std::string text;
  std::vector<std::string_view> names;
};

}  // namespace acceld::backend
