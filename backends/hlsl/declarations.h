// What preprocessed HLSL declares at its top level. Bytecode has only what a kernel uses, and not
// in the source's order. Thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "backends/shaders/tokens.h"

namespace acceld::backend::hlsl {

// The constant buffers that the compiler makes of uniform globals, and of uniform parameters.
inline constexpr std::string_view kGlobals = "$Globals";
inline constexpr std::string_view kParameters = "$Params";

// A buffer, a texture, a sampler or a constant buffer.
struct Declaration {
  bool is_constant_buffer() const { return type == "cbuffer"; }

  std::string name;
  // Such as "RWStructuredBuffer".
  std::string type;
  // The type in its angle brackets.
  std::string element;
  // 0 if it is no array.
  uint32_t length = 0;
  // They are 0 unless the source gives them.
  uint32_t space = 0;
  uint32_t number = 0;
};

struct Declarations {
  std::vector<Declaration> resources;
  // The functions that have [numthreads].
  std::vector<std::string> entry_points;
  std::set<std::string, std::less<>> functions;
};

// The source need not be valid.
Declarations FindDeclarations(shaders::Tokens tokens);

bool IsResourceType(std::string_view word);

}  // namespace acceld::backend::hlsl
