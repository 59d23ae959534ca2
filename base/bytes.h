// Arithmetic on sizes and offsets, and plain values as bytes.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>
#include <type_traits>

namespace acceld {

// How many pieces of size `part` cover `total`. Neither is negative, and their sum fits.
constexpr int64_t DivideUp(int64_t total, int64_t part) { return (total + part - 1) / part; }

// The caller makes sure that the result fits.
constexpr uint64_t RoundUp(uint64_t value, uint64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

// Whether [offset, offset + size) lies within [0, total), without overflow.
constexpr bool RangeFits(uint64_t offset, uint64_t size, uint64_t total) {
  return offset <= total && size <= total - offset;
}

template <typename T>
  requires std::is_trivially_copyable_v<T>
std::string_view BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(T)};
}

// The T at `offset`, at any alignment, or nothing if `bytes` ends too early.
template <typename T>
  requires std::is_trivially_copyable_v<T>
std::optional<T> ReadAt(std::string_view bytes, uint64_t offset) {
  if (!RangeFits(offset, sizeof(T), bytes.size())) return std::nullopt;
  T value;
  std::memcpy(static_cast<void*>(&value), bytes.data() + offset, sizeof(T));
  return value;
}

}  // namespace acceld
