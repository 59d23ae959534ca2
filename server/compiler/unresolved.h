// The functions that a compiler or a linker could not find. Any bytes are safe to pass.
// Thread-safe.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "acceld/v1/program.pb.h"

namespace acceld::compile {

// Those that an ELF file or a SPIR-V module imports, by their source names.
std::vector<std::string> ImportsOf(std::string_view binary);

// Those that `log` reports missing from `source`.
std::vector<std::string> MissingIn(std::string_view log, const v1::ProgramSource& source);

}  // namespace acceld::compile
