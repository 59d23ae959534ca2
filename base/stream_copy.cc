#include "base/stream_copy.h"

#include <cstddef>
#include <cstdint>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace acceld {

void StreamCopy(char* target, std::string_view source) {
#ifdef __x86_64__
  constexpr size_t kLine = 64;
  constexpr size_t kWorthwhile = 4096;
  if (source.size() >= kWorthwhile) {
    const size_t head = source.copy(target, -reinterpret_cast<uintptr_t>(target) % kLine);
    source.remove_prefix(head);
    for (target += head; source.size() >= kLine; target += kLine, source.remove_prefix(kLine)) {
      const auto* from = reinterpret_cast<const __m128i*>(source.data());
      auto* to = reinterpret_cast<__m128i*>(target);
      for (size_t i = 0; i < kLine / sizeof(__m128i); ++i)
        _mm_stream_si128(to + i, _mm_loadu_si128(from + i));
    }
    _mm_sfence();
  }
#endif
  source.copy(target, source.size());
}

}  // namespace acceld
