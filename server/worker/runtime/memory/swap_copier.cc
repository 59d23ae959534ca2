#include "server/worker/runtime/memory/swap_copier.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/time/time.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/os/host.h"
#include "base/os/huge_pages.h"
#include "base/status_macros.h"
#include "server/worker/runtime/memory/image_bytes.h"

namespace acceld::worker {
namespace {

// So no two threads fault on one page.
constexpr uint64_t kPieceBytes = kHugePageBytes;
// Slots are used in order, so the ring must outlast a thread that loses its core for a time slice.
constexpr size_t kMaxRingSlots = 64;
constexpr int kMaxCopyThreads = 12;

// Pinning a slot takes as long as copying about sixteen.
size_t SlotsFor(uint64_t bytes) {
  return std::clamp<uint64_t>(bytes / kPieceBytes / 16, 4, kMaxRingSlots);
}

// One call is quicker than a fault for each page.
void Populate(char* start, uint64_t size) {
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, from Linux 5.14.
  if (size == kPieceBytes) madvise(start, size, kPopulateWrite);
}

}  // namespace

absl::StatusOr<std::unique_ptr<SwapCopier>> SwapCopier::Create(backend::Device& device,
                                                               uint64_t bytes) {
  const size_t slots = SlotsFor(bytes);
  ASSIGN_OR_RETURN(auto ring, device.Allocate(slots * kPieceBytes, v1::MEMORY_TYPE_HOST_CACHED));
  ASSIGN_OR_RETURN(auto queue, device.CreateQueue());
  return std::make_unique<SwapCopier>(device, std::move(ring), slots, std::move(queue));
}

SwapCopier::SwapCopier(backend::Device& device, std::unique_ptr<backend::Buffer> ring, size_t slots,
                       std::unique_ptr<backend::Queue> queue)
    : device_(device),
      ring_(std::move(ring)),
      slots_(slots),
      queue_(std::move(queue)),
      busy_(slots) {
  const int wanted = std::min({UsableCores(), kMaxCopyThreads, static_cast<int>(slots / 2)});
  while (thread_count_ < wanted && threads_.Start([this] { Work(); }).ok()) ++thread_count_;
}

SwapCopier::~SwapCopier() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
  job_posted_.SignalAll();
}

bool SwapCopier::Suits(uint64_t bytes) const { return SlotsFor(bytes) <= slots_; }

std::vector<SwapCopier::Piece> SwapCopier::Split(std::span<const Move> moves) {
  std::vector<Piece> pieces;
  for (const auto& [buffer, host, size] : moves) {
    for (uint64_t at = 0; at < size; at += kPieceBytes)
      pieces.push_back({{buffer, at, std::min(size - at, kPieceBytes)}, host + at});
  }
  return pieces;
}

absl::Status SwapCopier::ToHost(std::span<const Move> moves) {
  return Finish(CopyOut(Split(moves)));
}

absl::Status SwapCopier::ToDevice(std::span<const Move> moves) {
  return Finish(CopyIn(Split(moves)));
}

// The device has a quarter of the slots at any time, and the threads have the rest.
absl::Status SwapCopier::CopyOut(const std::vector<Piece>& pieces) {
  const uint64_t first_value = signalled_ + 1;
  size_t next = 0;
  for (size_t index = 0; index < pieces.size(); ++index) {
    for (; next < pieces.size() && next <= index + slots_ / 4; ++next) {
      AwaitSlot(next);
      const backend::Range slot = SlotOf(next, pieces[next].range.size);
      RETURN_IF_ERROR(Start({pieces[next].range, slot.buffer, slot.offset}));
    }
    RETURN_IF_ERROR(queue_->Wait(first_value + index, absl::InfiniteDuration()).status());
    Post(index, [this, slot = SlotOf(index, pieces[index].range.size), host = pieces[index].host] {
      Populate(host, slot.size);
      std::memcpy(host, ring_->properties().host + slot.offset, slot.size);
    });
  }
  return absl::OkStatus();
}

absl::Status SwapCopier::CopyIn(const std::vector<Piece>& pieces) {
  const uint64_t first_value = signalled_ + 1;
  size_t next = 0;
  for (size_t index = 0; index < pieces.size(); ++index) {
    for (; next < pieces.size() && next < index + slots_ - slots_ / 4; ++next) {
      if (next >= slots_) {
        RETURN_IF_ERROR(
            queue_->Wait(first_value + next - slots_, absl::InfiniteDuration()).status());
      }
      Post(next, [this, slot = SlotOf(next, pieces[next].range.size), host = pieces[next].host] {
        std::memcpy(ring_->properties().host + slot.offset, host, slot.size);
      });
    }
    AwaitSlot(index);
    const backend::Range& target = pieces[index].range;
    RETURN_IF_ERROR(Start({SlotOf(index, target.size), target.buffer, target.offset}));
  }
  return absl::OkStatus();
}

backend::Range SwapCopier::SlotOf(size_t index, uint64_t size) const {
  return {ring_.get(), index % slots_ * kPieceBytes, size};
}

absl::Status SwapCopier::Start(const backend::Copy& copy) {
  RETURN_IF_ERROR(EnqueueCopy(device_, *queue_, copy));
  const absl::Status signalled = queue_->Signal(++signalled_);
  return signalled.ok() ? signalled : DeviceLost(signalled.message());
}

absl::Status SwapCopier::Finish(const absl::Status& outcome) {
  for (size_t slot = 0; slot < slots_; ++slot) AwaitSlot(slot);
  if (!outcome.ok() && ReasonOf(outcome) == v1::ERROR_REASON_DEVICE_LOST) return outcome;
  RETURN_IF_ERROR(queue_->Wait(signalled_, absl::InfiniteDuration()).status());
  return outcome;
}

void SwapCopier::Discard(std::shared_ptr<char> memory) {
  Run([memory = std::move(memory)] {});
}

void SwapCopier::Post(size_t index, absl::AnyInvocable<void()> job) {
  {
    const absl::MutexLock lock(mutex_);
    busy_[index % slots_] = true;
  }
  Run([this, index, job = std::move(job)]() mutable {
    job();
    const absl::MutexLock lock(mutex_);
    busy_[index % slots_] = false;
    slot_freed_.Signal();
  });
}

void SwapCopier::Run(absl::AnyInvocable<void()> job) {
  if (thread_count_ == 0) {
    job();
    return;
  }
  const absl::MutexLock lock(mutex_);
  jobs_.push_back(std::move(job));
  job_posted_.Signal();
}

void SwapCopier::AwaitSlot(size_t index) {
  const absl::MutexLock lock(mutex_);
  while (busy_[index % slots_]) slot_freed_.Wait(&mutex_);
}

void SwapCopier::Work() {
  while (true) {
    absl::AnyInvocable<void()> job;
    {
      const absl::MutexLock lock(mutex_);
      while (jobs_.empty() && !stopping_) job_posted_.Wait(&mutex_);
      if (jobs_.empty()) return;
      job = std::move(jobs_.front());
      jobs_.pop_front();
    }
    job();
  }
}

}  // namespace acceld::worker
