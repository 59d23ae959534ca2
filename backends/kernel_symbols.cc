#include "backends/kernel_symbols.h"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace acceld::backend {

std::string SourceName(const std::string& symbol) {
  if (!symbol.starts_with("_Z")) return symbol;
  const std::unique_ptr<char, decltype(&std::free)> demangled(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), &std::free);
  if (demangled == nullptr) return symbol;
  std::string_view name = absl::StripPrefix(demangled.get(), "void ");
  // Drop the parameter list, which may itself hold parentheses.
  for (int depth = 0; name.ends_with(')') || (depth > 0 && !name.empty());) {
    depth += static_cast<int>(name.back() == ')') - static_cast<int>(name.back() == '(');
    name.remove_suffix(1);
    if (depth == 0) break;
  }
  return std::string(name);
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
