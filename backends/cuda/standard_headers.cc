#include "backends/cuda/standard_headers.h"

#include <limits>
#include <numbers>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace acceld::backend::cuda {
namespace {

std::string Define(std::string_view name, double value, std::string_view suffix = "") {
  return absl::StrFormat("#ifndef %s\n#define %s %a%s\n#endif\n", name, name, value, suffix);
}

template <typename Float>
std::string FloatLimits(const std::string& prefix, std::string_view suffix) {
  using Limits = std::numeric_limits<Float>;
  return Define(prefix + "_MAX", Limits::max(), suffix) +
         Define(prefix + "_MIN", Limits::min(), suffix) +
         Define(prefix + "_EPSILON", Limits::epsilon(), suffix);
}

}  // namespace

std::map<std::string, std::string> StandardHeaders() {
  namespace numbers = std::numbers;
  // printf, assert, malloc, memcpy and the mathematical functions are built in.
  const std::map<std::string, std::string> contents = {
      {"assert", ""},
      {"float", FloatLimits<float>("FLT", "f") + FloatLimits<double>("DBL", "")},
      {"limits", "#include <cuda/std/climits>\n"},
      {"math",
       absl::StrCat(
           "#ifndef INFINITY\n#define INFINITY __builtin_bit_cast(float, 0x7f800000)\n#endif\n"
           "#ifndef NAN\n#define NAN __builtin_bit_cast(float, 0x7fc00000)\n#endif\n",
           Define("M_PI", numbers::pi), Define("M_E", numbers::e), Define("M_LN2", numbers::ln2),
           Define("M_LOG2E", numbers::log2e), Define("M_SQRT2", numbers::sqrt2),
           Define("M_SQRT1_2", numbers::sqrt2 / 2), Define("M_2_SQRTPI", 2 * numbers::inv_sqrtpi))},
      {"stddef", "#include <cuda/std/cstddef>\n"},
      {"stdint", "#include <cuda/std/cstdint>\n"},
      {"stdio", ""},
      {"stdlib", ""},
      {"string", ""},
  };
  std::map<std::string, std::string> headers;
  for (const auto& [name, text] : contents) headers[name + ".h"] = headers["c" + name] = text;
  return headers;
}

}  // namespace acceld::backend::cuda
