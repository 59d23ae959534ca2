// Reads the declarations of the functions that preprocessed C marks as kernels. Thread-safe.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace acceld::backend::cpu {

// Its views are into the text.
struct Signature {
  struct Parameter {
    std::string_view name;
    // Its declaration around the name, as it may stand in a typedef outside the function.
    std::string before;
    std::string after;
  };

  std::string_view name;
  // After the first, which is the workgroup.
  std::vector<Parameter> parameters;
  // Every word that these use.
  std::set<std::string_view> words;
  // Whether the source says itself if it is static.
  bool has_linkage = false;
};

// One for each kernel, however often it is declared.
absl::StatusOr<std::vector<Signature>> FindSignatures(std::string_view preprocessed);

}  // namespace acceld::backend::cpu
