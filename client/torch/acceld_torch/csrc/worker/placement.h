// Has an operator make its results in the places that the client has chosen for them.
//
// An operator allocates its own results, among its temporary memory. So the worker learns which of
// its allocations of each size became which result, and next time answers those with the client's
// memory. A result that ends up anywhere else is copied, so a wrong guess costs only time.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/ArrayRef.h>
#include <c10/util/SmallVector.h>

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

namespace acceld_torch::worker {

// For one call. The workspace's lock guards the first three methods.
class Placement {
 public:
  // For each result, how many allocations of its size came before its own, or -1.
  using Order = std::vector<int32_t>;

  // A place may be undefined. `order` may be null.
  Placement(c10::ArrayRef<at::Tensor> places, const Order* order);

  // Null unless this allocation should become a result.
  void* Offer(size_t size);
  void NoteElsewhere(void* memory, size_t size) { taken_.push_back({memory, Count(size) - 1}); }
  static void NoteReturned() { --lent_; }

  // Copies the results that are not in their places. Returns whether there were any.
  bool Settle(c10::ArrayRef<at::Tensor> results) const;
  Order Learn(c10::ArrayRef<at::Tensor> results) const;
  // Whether libtorch still has any of the client's memory as its own.
  static bool IsAnyLent() { return lent_ != 0; }

 private:
  struct Wanted {
    size_t size;
    int32_t number;
    void* place;
  };
  struct Taken {
    void* memory;
    int32_t number;
  };

  int32_t& Count(size_t size) { return counts_[size]; }

  static inline size_t lent_ = 0;

  const c10::ArrayRef<at::Tensor> places_;
  // In order of size and number.
  c10::SmallVector<Wanted, 4> wanted_;
  std::unordered_map<size_t, int32_t> counts_;
  c10::SmallVector<Taken, 8> taken_;
};

}  // namespace acceld_torch::worker
