// Hands out blocks of large segments, by best fit. All work is in one stream, so a block can be
// reused as soon as it is freed. Small blocks have segments of their own, so that one which lasts
// keeps no large segment. Not thread-safe.
#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

namespace acceld_torch {

// Its user keeps a `Note` with each segment.
template <typename Note>
class Heap {
 public:
  struct Segment;
  struct Block {
    Segment* segment;
    uint64_t address;
    uint64_t size;
    Block* before = nullptr;
    Block* after = nullptr;
    bool is_free = false;
    // For the heap's user.
    uint64_t stamp = 0;
  };
  struct Segment {
    uint64_t address;
    uint64_t size;
    bool is_small;
    Note note;
    Block* first = nullptr;
  };

  static constexpr uint64_t kMiB = uint64_t{1} << 20;

  static uint64_t BlockSize(uint64_t size) { return RoundUp(size, kAlignment); }
  // What to ask for when Take has nothing.
  static uint64_t SegmentSize(uint64_t size) {
    return IsSmall(size) ? 2 * kMiB : size < 10 * kMiB ? 20 * kMiB : RoundUp(size, 2 * kMiB);
  }

  // `size` is positive. Null if no segment has the space.
  Block* Take(uint64_t size) {
    Block wanted{nullptr, 0, BlockSize(size)};
    FreeBlocks& blocks = free_[IsSmall(size)];
    const auto best = blocks.lower_bound(&wanted);
    if (best == blocks.end()) return nullptr;
    Block* block = *best;
    blocks.erase(best);
    return Cut(block, wanted.size);
  }

  // Takes `size` of a new segment.
  Block* TakeFrom(uint64_t address, uint64_t segment_size, Note note, uint64_t size) {
    Segment& segment =
        segments_.emplace_back(Segment{address, segment_size, IsSmall(size), std::move(note)});
    segment.first = new Block{&segment, address, segment_size};
    return Cut(segment.first, BlockSize(size));
  }

  void Give(Block* block) {
    FreeBlocks& blocks = free_[block->segment->is_small];
    block->is_free = true;
    if (block->after != nullptr && block->after->is_free) {
      blocks.erase(block->after);
      JoinNext(block);
    }
    if (block->before != nullptr && block->before->is_free) {
      block = block->before;
      blocks.erase(block);
      JoinNext(block);
    }
    blocks.insert(block);
  }

  // Removes the segments that are wholly free and that `may_go` takes, and returns them.
  template <typename Predicate>
  std::vector<Segment> RemoveIdle(const Predicate& may_go) {
    std::vector<Segment> removed;
    for (auto segment = segments_.begin(); segment != segments_.end();) {
      Block* first = segment->first;
      if (first->is_free && first->after == nullptr && may_go(*segment)) {
        free_[segment->is_small].erase(first);
        delete first;
        removed.push_back(std::move(*segment));
        segment = segments_.erase(segment);
      } else {
        ++segment;
      }
    }
    return removed;
  }

  std::list<Segment>& segments() { return segments_; }

 private:
  // No kernel asks for more.
  static constexpr uint64_t kAlignment = 512;

  struct BestFirst {
    bool operator()(const Block* a, const Block* b) const {
      return std::tie(a->size, a->address) < std::tie(b->size, b->address);
    }
  };
  using FreeBlocks = std::set<Block*, BestFirst>;

  static bool IsSmall(uint64_t size) { return size <= kMiB; }
  static uint64_t RoundUp(uint64_t size, uint64_t unit) { return (size + unit - 1) / unit * unit; }

  Block* Cut(Block* block, uint64_t size) {
    block->is_free = false;
    const bool is_small = block->segment->is_small;
    // No block of a large segment could use less.
    if (block->size - size <= (is_small ? 0 : kMiB)) return block;
    auto* rest = new Block{block->segment, block->address + size, block->size - size,
                           block,          block->after,          true};
    if (block->after != nullptr) block->after->before = rest;
    block->after = rest;
    block->size = size;
    free_[is_small].insert(rest);
    return block;
  }

  static void JoinNext(Block* block) {
    const Block* next = block->after;
    block->size += next->size;
    block->after = next->after;
    if (next->after != nullptr) next->after->before = block;
    delete next;
  }

  std::list<Segment> segments_;
  std::array<FreeBlocks, 2> free_;
};

}  // namespace acceld_torch
