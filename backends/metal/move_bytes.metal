// What Metal's own commands refuse: a fill with a word, and on macOS a copy that is not of whole
// words. Each thread writes one word of `sink`.
kernel void move_bytes(device const uint* source, device uint* sink, constant uint& source_begin,
                       constant uint& begin, constant uint& end, constant uint& pattern,
                       constant uint& fills, uint id [[thread_position_in_grid]]) {
  const uint word = begin / 4 + id;
  if (word * 4 >= end) return;
  uint value = fills != 0 ? pattern : sink[word];
  for (uint at = word * 4; fills == 0 && at < word * 4 + 4; ++at) {
    if (at < begin || at >= end) continue;
    const uint place = source_begin + at - begin;
    const uint byte = (source[place / 4] >> (place % 4 * 8)) & 0xff;
    value = (value & ~(0xffu << (at % 4 * 8))) | (byte << (at % 4 * 8));
  }
  sink[word] = value;
}
