// Which tensors have no values, because the calls that were to compute them never ran.
//
// When a call fails in the worker, all later ones are skipped until the client has been told. A
// block is stamped with the number of the next call when it is allocated. So the tensors without
// values are those whose stamps lie between the two. An older tensor keeps what it had before the
// calls that were skipped. Its Remote's lock guards it.
#pragma once

#include <c10/util/Exception.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "client/memory.h"

namespace acceld_torch {

class Failures {
 public:
  // A composite operator fills its result over several calls, so until then the result is still
  // new.
  static void NoteWritten(Block& block, uint64_t call) {
    constexpr uint64_t kMaxCallsBetweenWrites = 16;
    if (call - block.stamp <= kMaxCallsBetweenWrites) block.stamp = call;
  }

  // The first number that no failure covers yet.
  uint64_t end() const { return failures_.empty() ? 0 : failures_.back().end; }

  void Add(uint64_t first, uint64_t end, std::string message) {
    failures_.push_back({first, end, std::move(message)});
  }
  void NoteLoss(std::string message) { loss_ = std::move(message); }

  bool Covers(const Block& block) const {
    return block.segment->note.is_lost || Find(block) != nullptr;
  }

  void Check(const Block& block) const {
    TORCH_CHECK(!block.segment->note.is_lost, "the tensor has been lost with its device: ", loss_);
    const Failure* failure = Find(block);
    TORCH_CHECK(failure == nullptr,
                "the tensor has no values, because of an earlier error: ", failure->message);
  }

 private:
  struct Failure {
    uint64_t first;
    uint64_t end;
    std::string message;
  };

  const Failure* Find(const Block& block) const {
    if (block.stamp >= end()) return nullptr;
    const auto found = std::ranges::upper_bound(failures_, block.stamp, {}, &Failure::end);
    return found->first <= block.stamp ? &*found : nullptr;
  }

  std::vector<Failure> failures_;
  std::string loss_;
};

}  // namespace acceld_torch
