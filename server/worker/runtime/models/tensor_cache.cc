#include "server/worker/runtime/models/tensor_cache.h"

#include <malloc.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

#include "base/bytes.h"
#include "base/text.h"

namespace acceld::worker {
namespace {

// Smaller ones are not worth a question to the daemon.
constexpr uint64_t kLeastChargedBytes = 64 * kKiB;
constexpr uint64_t kTensorAlignment = 64;
constexpr uint64_t kDevicePieceBytes = 512;
constexpr size_t kMaxBytes = size_t{1} << 62;
// Several models may take turns.
constexpr uint64_t kRunsToKeepPieces = 8;

thread_local int64_t* loaded_bytes = nullptr;

}  // namespace

void* TensorCache::AllocateUncharged(size_t size) {
  if (device_ != nullptr) return device_->AllocateForModel(size);
  void* memory = nullptr;
  if (posix_memalign(&memory, kTensorAlignment, std::max<size_t>(size, 1)) != 0) return nullptr;
  if (loaded_bytes != nullptr) *loaded_bytes += static_cast<int64_t>(malloc_usable_size(memory));
  return memory;
}

void* TensorCache::Allocate(size_t size) {
  // A GPU's small pieces are kept too, since freeing one waits for the device.
  if (device_ != nullptr) size = RoundUp(std::clamp<size_t>(size, 1, kMaxBytes), kDevicePieceBytes);
  const bool is_small = device_ == nullptr && size < kLeastChargedBytes;
  if (is_small || loaded_bytes != nullptr) return AllocateUncharged(size);
  const absl::MutexLock lock(mutex_);
  // Only while the main thread waits may another use the workspace.
  if (!is_running_) return AllocateUncharged(size);
  if (const auto kept = free_.lower_bound(size); kept != free_.end() && kept->first / 2 < size) {
    void* memory = kept->second.memory;
    used_[memory] = kept->first;
    free_.erase(kept);
    return memory;
  }
  // So that it also serves slightly longer inputs.
  size = RoundUp(std::min(size, kMaxBytes), std::bit_floor(size) / 8);
  auto address = workspace_.Allocate(size);
  if (!address.ok() && !free_.empty()) {
    Release(UINT64_MAX);
    address = workspace_.Allocate(size);
  }
  refusal_.Update(address.status());
  if (!address.ok()) return nullptr;
  used_[std::bit_cast<void*>(*address)] = size;
  return std::bit_cast<void*>(*address);
}

void TensorCache::Free(void* memory) {
  {
    const absl::MutexLock lock(mutex_);
    if (const auto piece = used_.extract(memory)) {
      free_.emplace(piece.mapped(), Piece{memory, runs_});
      return;
    }
  }
  if (device_ != nullptr) return device_->FreeForModel(memory);
  if (loaded_bytes != nullptr) *loaded_bytes -= static_cast<int64_t>(malloc_usable_size(memory));
  std::free(memory);
}

uint64_t TensorCache::CountLoading(absl::FunctionRef<void()> load) {
  int64_t bytes = 0;
  loaded_bytes = &bytes;
  load();
  loaded_bytes = nullptr;
  return std::max<int64_t>(bytes, 0);
}

absl::Status TensorCache::WhileRunning(absl::FunctionRef<absl::Status()> run) {
  {
    const absl::MutexLock lock(mutex_);
    is_running_ = true;
    ++runs_;
  }
  const absl::Status outcome = run();
  const absl::MutexLock lock(mutex_);
  is_running_ = false;
  Release(outcome.ok() ? runs_ - std::min(runs_, kRunsToKeepPieces) : UINT64_MAX);
  const absl::Status refusal = std::exchange(refusal_, absl::OkStatus());
  return outcome.ok() || refusal.ok() ? outcome : refusal;
}

void TensorCache::Trim() {
  const absl::MutexLock lock(mutex_);
  Release(UINT64_MAX);
}

void TensorCache::Release(uint64_t before_run) {
  // A GPU's provider frees a tensor before its kernels end, and a failed run does not wait for
  // them.
  if (device_ != nullptr) device_->FinishModels().IgnoreError();
  std::erase_if(free_, [&](const auto& entry) {
    const auto& [memory, last_run] = entry.second;
    if (last_run < before_run) workspace_.Release(std::bit_cast<uint64_t>(memory));
    return last_run < before_run;
  });
}

}  // namespace acceld::worker
