// What every program in the project reports about itself.
#pragma once

#include <string_view>

namespace acceld {

inline constexpr std::string_view kVersion = "0.1.0";
inline constexpr std::string_view kDefaultAddress = "127.0.0.1:7420";

}  // namespace acceld
