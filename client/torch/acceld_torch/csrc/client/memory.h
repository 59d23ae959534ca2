// One device's memory, as the client sees it: tensors are blocks of the session's buffers, and only
// a new buffer takes a round trip. Thread-safe. Its lock is taken last, since a tensor can be freed
// anywhere.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Allocator.h>
#include <c10/core/CachingDeviceAllocator.h>

#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "client/link.h"
#include "common/heap.h"

namespace acceld_torch {

class Memory;

struct BufferNote {
  Memory* owner;
  uint64_t id;
  // Of a TorchCalls, for the whole buffer.
  std::string field;
  // Its device has been lost.
  bool is_lost = false;
  // Where it is among the buffers of the batch with that number. The batch's lock guards these.
  uint64_t batch = 0;
  uint64_t index = 0;
};

using Block = Heap<BufferNote>::Block;

// Null if its storage has no bytes.
Block* BlockOf(const at::Tensor& tensor);
// Where its storage begins in that block's buffer.
uint64_t StartOf(const at::Tensor& tensor, const Block& block);
// The bytes of a tensor that is dense and not empty.
BufferRange RangeOf(const at::Tensor& tensor);

class Memory {
 public:
  explicit Memory(c10::Device device) : device_(device) {}

  // `size` is positive, and the block gets `stamp`. The first is null if no buffer has the space.
  c10::DataPtr Take(uint64_t size, uint64_t stamp);
  c10::DataPtr TakeFrom(NewBuffer buffer, uint64_t buffer_size, uint64_t size, uint64_t stamp);
  // The block in use that has that address. It throws if there is none.
  Block* Find(uint64_t address);
  // Returns the ids of the buffers that have no tensor, which it forgets. The batch must be sealed.
  std::vector<uint64_t> RemoveIdle();
  // No block of the present buffers is handed out again.
  void Lose();

  c10::CachingDeviceAllocator::DeviceStats stats();
  void ResetPeaks();
  void ResetTotals();
  void NoteRefusal();

  static void Free(void* block);

 private:
  c10::DataPtr Lend(Block* block, uint64_t stamp);

  const c10::Device device_;
  std::mutex mutex_;
  // Those of lost devices stay, for their tensors' sake.
  Heap<BufferNote>* heap_ = new Heap<BufferNote>;
  c10::CachingDeviceAllocator::DeviceStats stats_;
};

}  // namespace acceld_torch
