// Hashes and secrets, from OpenSSL. Thread-safe.
#pragma once

#include <string>
#include <string_view>

namespace acceld {

// 32 bytes.
std::string Sha256(std::string_view data);

// `bytes` unpredictable bytes, as twice as many hexadecimal digits.
std::string RandomHex(size_t bytes);

}  // namespace acceld
