// The linker's names for the kernels and variables of CUDA and HIP programs. Thread-safe.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "acceld/v1/program.pb.h"
#include "backends/backend.h"

namespace acceld::backend {

// "void reduce<float>(float*)" for "_Z6reduceIfEvPT_". A name that is not mangled stays as it is.
std::string Demangle(const std::string& symbol);
// Where the parentheses open that `text` ends with; npos if it ends otherwise.
size_t LastListIn(std::string_view text);

// "reduce<float>" for "_Z6reduceIfEvPT_". A name that is not mangled stays as it is.
std::string SourceName(const std::string& symbol);

// Sets its name and its symbol. An instantiation that the source lists is spelled as it is there.
void NameKernel(const std::string& symbol, const v1::ProgramSource& source, const Binary& binary,
                v1::Kernel& kernel);

// For a variable in a namespace: "ns::table".
std::string MangleVariable(std::string_view name);

}  // namespace acceld::backend
