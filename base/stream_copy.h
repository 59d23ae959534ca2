// A copy for bulk bytes that this core will not read again. Thread-safe.
#pragma once

#include <string_view>

namespace acceld {

// Like memcpy, but it writes past the caches where the processor can, which spares reading the
// target first and evicting what is still needed.
void StreamCopy(char* target, std::string_view source);

}  // namespace acceld
