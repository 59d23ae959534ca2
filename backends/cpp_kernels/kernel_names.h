// Guesses what a CUDA or HIP source will call its kernels, before it has been compiled. It expands
// no macro and evaluates no condition, so it misses some names and has others that do not exist.
// Thread-safe.
#pragma once

#include <set>
#include <string>

#include "acceld/v1/program.pb.h"

namespace acceld::backend {

struct NameGuesses {
  // Such as "scale" and "ns::scale". None is a template or has overloads.
  std::set<std::string> kernels;
  // Such as "ns" and "ns::inner".
  std::set<std::string> namespaces;
};

// From its code and its headers.
NameGuesses GuessNames(const v1::ProgramSource& source);

}  // namespace acceld::backend
