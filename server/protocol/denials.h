// What a worker prints when its sandbox reports denials.
#pragma once

#include <string_view>

namespace acceld::worker {

// It begins a line, whose rest is such as "reading /etc/x" or "the system call flock".
inline constexpr std::string_view kDenialPrefix = "acceld: the sandbox denies ";

}  // namespace acceld::worker
