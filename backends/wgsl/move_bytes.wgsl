// What WebGPU's own commands refuse: a fill with other than zeros, and a copy that is within one
// buffer or not of whole words. Each thread writes one word of `sink`.
struct Job {
  source_begin: u32,
  begin: u32,
  end: u32,
  pattern: u32,
  fills: u32,
}

var<push_constant> job: Job;
@group(0) @binding(0) var<storage, read_write> source: array<u32>;
@group(0) @binding(1) var<storage, read_write> sink: array<u32>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
  let word = job.begin / 4 + id.x;
  if word * 4 >= job.end {
    return;
  }
  var value = job.pattern;
  if job.fills == 0 {
    value = sink[word];
    for (var at = max(word * 4, job.begin); at < min(word * 4 + 4, job.end); at++) {
      let place = job.source_begin + at - job.begin;
      value = insertBits(value, source[place / 4] >> (place % 4 * 8), at % 4 * 8, 8);
    }
  }
  sink[word] = value;
}
