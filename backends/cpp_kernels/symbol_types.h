// What the mangled names of CUDA and HIP programs tell of their kernels' parameters. Any text is
// safe to pass. Thread-safe.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "acceld/v1/program.pb.h"

namespace acceld::backend {

// The types of a kernel's parameters, without their places.
struct ParameterTypes {
  v1::Kernel kernel;
  // Whether one is or points to a type with a name of its own, which may be a struct or an enum.
  bool has_named_type = false;
};

// Of a list as a demangler prints it: "float const*, unsigned int".
ParameterTypes TypesInList(std::string_view list);
// Nothing for a name that is not mangled.
std::optional<ParameterTypes> TypesInSymbol(const std::string& symbol);

// Gives the types to a kernel whose parameters have their sizes, unless those contradict them.
void ApplyTypes(const v1::Kernel& types, v1::Kernel& kernel);

}  // namespace acceld::backend
