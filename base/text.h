// Text for and from people: sizes, and cleaning of text that others wrote. Thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace acceld {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;

// Reads "4096", "8GiB", "1.5 GB". MB is 10^6 bytes and MiB 2^20; a bare "M" is refused as
// ambiguous.
absl::StatusOr<uint64_t> ParseSize(std::string_view text);
// "30s", "1h30m", "5 min" or "2 days", up to a year. Only 0 needs no unit.
absl::StatusOr<absl::Duration> ParseDuration(std::string_view text);

// "600 bytes", "512 MiB", "1.50 GiB", "4000 MB": exact in a decimal unit rather than rounded.
std::string FormatSize(uint64_t bytes);

// At most `max_bytes` of valid UTF-8, with no control characters but newline and tab.
std::string Printable(std::string_view text, size_t max_bytes);

// Printable, on one line: for logs and labels.
std::string PrintableLine(std::string_view text, size_t max_bytes);

// That line as a JSON string, with its quotes.
std::string JsonString(std::string_view text, size_t max_bytes);

}  // namespace acceld
