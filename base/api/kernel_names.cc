#include "base/api/kernel_names.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <string>

#include "absl/strings/str_join.h"
#include "base/api/errors.h"
#include "base/text.h"

namespace acceld {
namespace {

bool SameName(std::string_view a, std::string_view b) {
  constexpr auto kWithoutSpaces = std::views::filter([](char c) { return c != ' '; });
  return std::ranges::equal(a | kWithoutSpaces, b | kWithoutSpaces);
}

std::string Listing(const v1::Program& program, bool symbols) {
  return absl::StrJoin(program.kernels(), ", ", [&](std::string* out, const v1::Kernel& kernel) {
    *out += symbols && !kernel.symbol().empty() ? kernel.symbol() : kernel.name();
  });
}

}  // namespace

absl::StatusOr<int> FindKernel(const v1::Program& program, std::string_view name) {
  const auto& kernels = program.kernels();
  if (name.empty()) {
    if (kernels.size() == 1) return 0;
    return InvalidArgument("name one of the program's kernels: ", Listing(program, false));
  }
  const auto matches = [&](const v1::Kernel& kernel) {
    return kernel.symbol() == name || SameName(kernel.name(), name);
  };
  const auto found = std::ranges::find_if(kernels, matches);
  if (found == kernels.end()) {
    return UnknownObject("the program has no kernel \"", PrintableLine(name, 200), "\"; it has ",
                         Listing(program, false));
  }
  if (std::any_of(std::next(found), kernels.end(), matches)) {
    return InvalidArgument("\"", found->name(),
                           "\" is overloaded; use a symbol: ", Listing(program, true));
  }
  return static_cast<int>(found - kernels.begin());
}

}  // namespace acceld
