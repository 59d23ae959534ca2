#include "backends/cpp_kernels/kernel_symbols.h"

#include <cxxabi.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace acceld::backend {

std::string Demangle(const std::string& symbol) {
  if (!symbol.starts_with("_Z")) return symbol;
  const std::unique_ptr<char, decltype(&std::free)> demangled(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), &std::free);
  return demangled != nullptr ? demangled.get() : symbol;
}

size_t LastListIn(std::string_view text) {
  if (!text.ends_with(')')) return std::string_view::npos;
  // The list may itself hold parentheses.
  for (size_t at = text.size(), depth = 0; at-- > 0;) {
    if (text[at] == ')') ++depth;
    if (text[at] == '(' && --depth == 0) return at;
  }
  return std::string_view::npos;
}

std::string SourceName(const std::string& symbol) {
  const std::string whole = Demangle(symbol);
  return std::string(absl::StripPrefix(whole.substr(0, LastListIn(whole)), "void "));
}

void NameKernel(const std::string& symbol, const v1::ProgramSource& source, const Binary& binary,
                v1::Kernel& kernel) {
  const auto asked = std::ranges::find(binary.symbols, symbol) - binary.symbols.begin();
  const bool instantiated =
      asked < std::min<int64_t>(std::ssize(binary.symbols), source.instantiations_size());
  kernel.set_name(instantiated ? source.instantiations(static_cast<int>(asked))
                               : SourceName(symbol));
  if (kernel.name() != symbol) kernel.set_symbol(symbol);
}

std::string MangleVariable(std::string_view name) {
  std::string symbol = "_ZN";
  for (const std::string_view part : absl::StrSplit(name, "::"))
    absl::StrAppend(&symbol, part.size(), part);
  return symbol + "E";
}

}  // namespace acceld::backend
