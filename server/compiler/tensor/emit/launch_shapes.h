// How a fused kernel's work is spread over threads. Thread-safe.
//
// A unit of work is a row, or a chunk of one. It has `lanes` threads, and a workgroup has as many
// units as fit.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "server/compiler/tensor/emit/dialect.h"
#include "server/compiler/tensor/plan/expression.h"
#include "server/compiler/tensor/plan/plan.h"

namespace acceld::compile::tensor {

// All are powers of two.
struct LaunchShape {
  bool operator==(const LaunchShape&) const = default;

  int64_t threads = 1;
  int64_t lanes = 1;
  // 0 for whole rows.
  int64_t chunk = 0;
};

// A kernel's first parameters.
enum LaunchWord : uint8_t {
  kUnits,
  kLanes,
  kLaneShift,
  kSlots,
  kSlotShift,
  kChunk,
  kChunks,
  kLaunchWords
};

// How many elements a thread works on at once, in a loop that does not reduce.
int ElementUnroll(const Expression& kernel, const Dialect& dialect);

// Whether a load or store goes through whole words, in order.
bool FillsWords(const Term& term);
// How many neighbouring elements of a row a thread takes as one word, in the kernel's first loop.
int ElementsInWord(const Fused& fused, const Dialect& dialect);

class Workload {
 public:
  // A kernel can have `max_threads` threads and, unless the dialect has any block, only that many.
  Workload(const Fused& fused, const Dialect& dialect, int64_t max_threads);

  // The default first. There is only that, if the kernel is too small to time.
  std::vector<LaunchShape> Candidates() const;
  // The same for workloads of one kernel that have the same candidates, and about the same best.
  uint32_t Class() const;
  // Fills in the first words, and returns the number of workgroups.
  int64_t Describe(const LaunchShape& shape, std::span<uint32_t> words) const;

 private:
  LaunchShape ForElements(int64_t threads, int64_t items) const;
  LaunchShape ForRows(int64_t threads, int64_t lanes) const;
  LaunchShape DefaultForRows(int64_t usual) const;

  const Dialect& dialect_;
  int64_t max_threads_;
  int64_t rows_;
  int64_t length_;
  int64_t unroll_;
  bool reduces_;
  bool partial_;
  // Whether neighbouring threads should take neighbouring rows, since those lie side by side.
  bool across_ = false;
};

}  // namespace acceld::compile::tensor
