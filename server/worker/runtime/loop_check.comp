#version 450
// Counts to `rounds`. The hash keeps a compiler from replacing the loop with its result.
layout(local_size_x = 1) in;
layout(binding = 0) buffer Words { uint rounds; uint counted; uint hash; };

void main() {
  uint count = 0, value = hash;
  for (uint limit = rounds; count < limit; ++count) value = (value ^ value >> 7) * 1664525u + 1u;
  counted = count;
  hash = value;
}
