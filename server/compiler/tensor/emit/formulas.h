// Elementwise operations and number formats, as expressions of dialect.h. A value of fewer than 32
// bits is held in 32, rounded or wrapped to its format, and a bool as a u32. Thread-safe.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "server/compiler/tensor/graph/formats.h"
#include "server/compiler/tensor/graph/graph.h"

namespace acceld::compile::tensor {

std::string_view TypeOf(Format format);

// Between a value and the bits of its type, a u32 or a w64.
std::string ToBits(Format format, std::string_view value);
std::string FromBits(Format format, std::string_view bits);
std::string Literal(Format format, uint64_t bits);
// Between a value and the bits that a buffer has for it.
std::string Encode(Format format, std::string_view value);
std::string Decode(Format format, std::string_view bits);

// `operands` are plain names, and the last one has `operand_format`.
std::string Formula(Operation operation, Format format, Format operand_format,
                    const std::vector<std::string>& operands);

// What a reduction starts from, and how it takes in a further value.
std::string Identity(Operation reduction, Format format);
std::string Combine(Operation reduction, Format format, const std::string& a, const std::string& b);

}  // namespace acceld::compile::tensor
