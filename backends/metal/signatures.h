// Reads the arguments of the kernels in MSL. Metal's own reflection cannot tell a value from a
// buffer. Macros are not expanded. Thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "acceld/v1/program.pb.h"

namespace acceld::backend::metal {

struct Signature {
  struct Value {
    uint32_t index;
    // With any padding.
    uint32_t size;
  };

  // A pointer is a binding, and so is a reference, unless it is to a constant number or vector.
  v1::Kernel layout;
  // One for each of its parameters.
  std::vector<Value> values;
  std::optional<uint32_t> shared_index;
  // Why it cannot be launched.
  absl::Status refusal;
};

struct Signatures {
  // The source, in which every argument has a number as its index.
  std::string text;
  std::vector<Signature> kernels;
  bool has_function_constants = false;
};

Signatures ReadSignatures(std::string_view text);

}  // namespace acceld::backend::metal
