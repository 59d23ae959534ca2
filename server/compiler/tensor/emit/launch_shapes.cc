#include "server/compiler/tensor/emit/launch_shapes.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdlib>

#include "base/api/names.h"
#include "base/bytes.h"
#include "server/compiler/tensor/graph/shape.h"

namespace acceld::compile::tensor {
namespace {

constexpr int64_t kLeastTunedElements = 1 << 20;
// Of one loop, for a thread. See kLongestRow.
constexpr int64_t kMaxIterations = 4096;
// About what fills a large GPU.
constexpr int64_t kAmpleThreads = 1 << 16;

int64_t PowerOfTwo(int64_t at_least) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(at_least)));
}
uint32_t Log(int64_t power) { return std::countr_zero(static_cast<uint64_t>(power)); }

}  // namespace

// A GPU needs as many bytes on their way, however small the elements are. A shader checks each
// access, and has too little time left to gain from more.
int ElementUnroll(const Expression& kernel, const Dialect& dialect) {
  const auto is_narrow = [](const Term& term) {
    return !term.has_buffer() || SizeOf(term.format) < 4;
  };
  const bool needs_more = dialect.has_workgroups && dialect.unroll > 1 &&
                          kernel.Count(Term::Kind::kLoad) <= 4 &&
                          std::ranges::all_of(kernel.terms, is_narrow);
  if (dialect.is_shader) return needs_more ? dialect.unroll : 1;
  return needs_more ? 2 * dialect.unroll : dialect.unroll;
}

bool FillsWords(const Term& term) {
  const auto is_whole = [&](int64_t count) { return count * SizeOf(term.format) % 4 == 0; };
  return term.has_buffer() && SizeOf(term.format) < 4 && term.pick_length == 0 &&
         term.inner == Shape{1} && is_whole(term.offset) &&
         std::ranges::all_of(term.outer, is_whole);
}

// It saves a shader most accesses, and often atomic ones, but repeats the formula in its text.
int ElementsInWord(const Fused& fused, const Dialect& dialect) {
  constexpr size_t kMaxRepeatedTerms = 24;
  constexpr int64_t kLeastElements = 1 << 16;
  const Expression& kernel = fused.kernel;
  const int64_t length = kernel.LongestLoop();
  if (!dialect.is_shader || fused.partial || kernel.terms.size() > kMaxRepeatedTerms ||
      Elements(kernel.shape) * length < kLeastElements) {
    return 1;
  }
  // The store decides or, where that writes one result for each row, the first load.
  const int reductions = kernel.Count(Term::Kind::kReduce);
  if (reductions > 1 || (reductions == 1 && Elements(kernel.root().loop) > 1)) return 1;
  const Term& access =
      reductions == 0 ? kernel.root() : *std::ranges::find_if(kernel.terms, &Term::has_buffer);
  if (!FillsWords(access)) return 1;
  const auto count = static_cast<int>(4 / SizeOf(access.format));
  return length % count == 0 ? count : 1;
}

Workload::Workload(const Fused& fused, const Dialect& dialect, int64_t max_threads)
    : dialect_(dialect),
      max_threads_(max_threads),
      rows_(Elements(fused.kernel.shape)),
      length_(fused.kernel.LongestLoop() / ElementsInWord(fused, dialect)),
      unroll_(ElementUnroll(fused.kernel, dialect)),
      reduces_(fused.kernel.Count(Term::Kind::kReduce) > 0),
      partial_(fused.partial) {
  const auto lies_across = [](const Term& term) {
    return term.kind == Term::Kind::kLoad && !term.outer.empty() && term.outer.back() == 1 &&
           std::abs(term.inner.back()) > 1;
  };
  across_ = reduces_ && std::ranges::any_of(fused.kernel.terms, lies_across);
}

LaunchShape Workload::ForElements(int64_t threads, int64_t items) const {
  const int64_t lanes = std::min(threads, PowerOfTwo(DivideUp(length_, unroll_)));
  return {threads, lanes, lanes * items};
}

LaunchShape Workload::ForRows(int64_t threads, int64_t lanes) const {
  const int64_t length = PowerOfTwo(partial_ ? kPartLength : length_);
  lanes = std::min({std::max(lanes, DivideUp(length, kMaxIterations)), length, threads});
  return {threads, lanes, partial_ ? kPartLength : 0};
}

LaunchShape Workload::DefaultForRows(int64_t usual) const {
  const int64_t to_fill = DivideUp(kAmpleThreads, PowerOfTwo(rows_));
  if (!across_) return ForRows(usual, std::max(PowerOfTwo(length_) / 16, to_fill));
  // A workgroup has at least eight rows, so only a larger one gives a row more lanes.
  const int64_t threads = to_fill > usual / 8 ? max_threads_ : usual;
  return ForRows(threads, std::min({to_fill, threads / 8, PowerOfTwo(length_) / 4}));
}

std::vector<LaunchShape> Workload::Candidates() const {
  const int64_t usual = std::min<int64_t>(max_threads_, 256);
  const int64_t items = std::max<int64_t>(unroll_, 4);
  std::vector<LaunchShape> shapes;
  const auto add = [&](const LaunchShape& shape) {
    if (std::ranges::count(shapes, shape) == 0) shapes.push_back(shape);
  };
  add(reduces_ ? DefaultForRows(usual)
               : ForElements(usual, dialect_.has_workgroups ? items : 16384));
  if (rows_ * length_ < kLeastTunedElements) return shapes;
  for (const int64_t threads : {usual, 2 * usual, 4 * usual, usual / 2}) {
    if (threads != usual && (!dialect_.any_block || threads > max_threads_)) continue;
    if (reduces_ && !across_ && dialect_.row_unroll > 1)
      add(ForRows(threads,
                  static_cast<int64_t>(std::bit_floor<uint64_t>(length_ / dialect_.row_unroll))));
    for (const int64_t factor : {1, 2, 4}) {
      add(reduces_ ? ForRows(threads, threads / (across_ ? 8 * factor : factor * factor))
                   : ForElements(threads, dialect_.has_workgroups ? items * factor
                                                                  : 4096 << (2 * factor - 2)));
    }
  }
  return shapes;
}

uint32_t Workload::Class() const { return Log(PowerOfTwo(rows_)) << 8 | Log(PowerOfTwo(length_)); }

int64_t Workload::Describe(const LaunchShape& shape, std::span<uint32_t> words) const {
  const int64_t chunks = shape.chunk == 0 ? 1 : DivideUp(length_, shape.chunk);
  const int64_t slots = shape.threads / shape.lanes;
  words[kUnits] = rows_ * chunks;
  words[kLanes] = shape.lanes;
  words[kLaneShift] = across_ ? Log(slots) : 0;
  words[kSlots] = slots;
  words[kSlotShift] = across_ ? 0 : Log(shape.lanes);
  words[kChunk] = shape.chunk;
  words[kChunks] = chunks;
  return DivideUp(rows_ * chunks, slots);
}

}  // namespace acceld::compile::tensor
