#include "server/worker/runtime/memory/swapper.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <ranges>
#include <utility>

#include "acceld/v1/device.pb.h"
#include "backends/images.h"
#include "backends/virtual_memory.h"
#include "base/api/errors.h"
#include "base/os/huge_pages.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::worker {
namespace {

// Segments move in batches, since the ring runs empty at the end of each. Another session can come
// in only as batches go out, so there are several of those.
constexpr uint64_t kMinBatchBytes = 256 * kMiB;
constexpr uint64_t kMaxBatchBytes = kGiB;
constexpr uint64_t kBatchesOut = 16;

// Null if the host has no memory.
std::shared_ptr<char> AllocateHostCopy(uint64_t size) {
  // Anything larger must go back to the system when it is freed, which malloc does not promise.
  if (size < 64 * kKiB) return {static_cast<char*>(std::malloc(size)), std::free};
  const uint64_t length = size + (size >= kHugePageBytes ? kHugePageBytes : 0);
  void* pages = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  char* start = static_cast<char*>(pages);
  if (size >= kHugePageBytes) {
    start += -reinterpret_cast<uintptr_t>(pages) % kHugePageBytes;
    madvise(start, size - size % kHugePageBytes, MADV_HUGEPAGE);
  }
  return {start, [pages, length](char*) { munmap(pages, length); }};
}

}  // namespace

Swapper::Segment::Segment(Swapper& swapper, std::unique_ptr<backend::Buffer> buffer, uint64_t size,
                          Kind kind)
    : swapper_(swapper),
      size_(size),
      footprint_(buffer->properties().size),
      address_(buffer->properties().address),
      kind_(kind),
      serial_(++swapper.segments_added_),
      buffer_(std::move(buffer)) {
  if (const ImageShape* shape = buffer_->properties().image) image_ = *shape;
  swapper.Add(*this);
}

void Swapper::Segment::AddPins(int count) {
  swapper_.Remove(*this);
  pins_ += count;
  swapper_.Add(*this);
}

void Swapper::Add(Segment& segment) {
  const Entry entry(segment.footprint_, segment.serial_, &segment);
  if (segment.buffer_ == nullptr) {
    swapped_.insert(entry);
    swapped_bytes_ += segment.footprint_;
  } else if (segment.pins_ > 0) {
    pinned_bytes_ += segment.footprint_;
  } else {
    movable_.insert(entry);
  }
}

void Swapper::Remove(Segment& segment) {
  const Entry entry(segment.footprint_, segment.serial_, &segment);
  if (segment.buffer_ == nullptr) {
    swapped_.erase(entry);
    swapped_bytes_ -= segment.footprint_;
  } else if (segment.pins_ > 0) {
    pinned_bytes_ -= segment.footprint_;
  } else {
    movable_.erase(entry);
  }
}

wire::SwapState Swapper::state() const {
  const auto largest = [](const std::set<Entry>& entries) {
    return entries.empty() ? 0 : std::get<0>(*entries.rbegin());
  };
  return {.swapped_bytes = swapped_bytes_,
          .pinned_bytes = pinned_bytes_,
          .unit_bytes = std::max(largest(movable_), largest(swapped_))};
}

std::vector<Swapper::Segment*> Swapper::ChooseToSwapOut(const wire::SwapOut& request) const {
  // What the segments after the present one add up to.
  uint64_t smaller = 0;
  for (const Entry& entry : movable_) smaller += std::get<0>(entry);
  std::vector<Segment*> chosen;
  uint64_t total = 0;
  for (auto entry = movable_.rbegin(); entry != movable_.rend() && total < request.bytes; ++entry) {
    const auto& [size, serial, segment] = *entry;
    smaller -= size;
    const uint64_t missing = request.bytes - total;
    if (size > request.limit - total || (size > missing && smaller >= missing)) continue;
    chosen.push_back(segment);
    total += size;
  }
  return chosen;
}

absl::Status Swapper::SwapOut(const wire::SwapOut& request, absl::FunctionRef<void()> progress) {
  const std::vector<Segment*> chosen = ChooseToSwapOut(request);
  if (chosen.empty()) return absl::OkStatus();
  if (copier_ == nullptr || !copier_->Suits(request.bytes)) {
    auto larger = SwapCopier::Create(device_, request.bytes);
    if (!larger.ok() && copier_ == nullptr) return larger.status();
    if (larger.ok()) copier_ = *std::move(larger);
  }
  return InBatches(chosen, std::clamp(request.bytes / kBatchesOut, kMinBatchBytes, kMaxBatchBytes),
                   &Swapper::MoveOut, progress);
}

absl::Status Swapper::SwapIn(const wire::SwapIn& request, absl::FunctionRef<void()> progress) {
  std::vector<Segment*> chosen;
  uint64_t left = request.limit;
  for (const auto& [size, serial, segment] : std::views::reverse(swapped_)) {
    if (size > left) continue;
    chosen.push_back(segment);
    left -= size;
  }
  return InBatches(chosen, kMaxBatchBytes, &Swapper::MoveIn, progress);
}

absl::Status Swapper::InBatches(const std::vector<Segment*>& segments, uint64_t batch_bytes,
                                absl::Status (Swapper::*move)(Batch),
                                absl::FunctionRef<void()> progress) {
  for (Batch rest = segments; !rest.empty();) {
    size_t count = 0;
    for (uint64_t bytes = 0; count < rest.size() && bytes < batch_bytes; ++count)
      bytes += rest[count]->size_;
    RETURN_IF_ERROR((this->*move)(rest.first(count)));
    rest = rest.subspan(count);
    if (!rest.empty()) progress();
  }
  return absl::OkStatus();
}

absl::Status Swapper::MoveOut(Batch batch) {
  std::vector<std::shared_ptr<char>> copies;
  std::vector<SwapCopier::Move> moves;
  for (const Segment* segment : batch) {
    char* copy = copies.emplace_back(AllocateHostCopy(segment->size_)).get();
    if (copy == nullptr) return DriverOutOfMemory(segment->size_, 0);
    moves.push_back({segment->buffer_.get(), copy, segment->size_});
  }
  RETURN_IF_ERROR(copier_->ToHost(moves));
  for (size_t index = 0; index < batch.size(); ++index) {
    Segment& segment = *batch[index];
    Remove(segment);
    segment.buffer_ = nullptr;
    segment.host_copy_ = std::move(copies[index]);
    Add(segment);
  }
  return absl::OkStatus();
}

absl::Status Swapper::MoveIn(Batch batch) {
  std::vector<std::unique_ptr<backend::Buffer>> buffers;
  std::vector<SwapCopier::Move> moves;
  for (const Segment* segment : batch) {
    ASSIGN_OR_RETURN(buffers.emplace_back(), AllocateAgain(*segment));
    moves.push_back({buffers.back().get(), segment->host_copy_.get(), segment->size_});
  }
  RETURN_IF_ERROR(copier_->ToDevice(moves));
  for (size_t index = 0; index < batch.size(); ++index) {
    Segment& segment = *batch[index];
    Remove(segment);
    segment.buffer_ = std::move(buffers[index]);
    copier_->Discard(std::move(segment.host_copy_));
    Add(segment);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<backend::Buffer>> Swapper::AllocateAgain(const Segment& segment) {
  if (segment.image_)
    return dynamic_cast<backend::ImageSupport&>(device_).CreateImage(*segment.image_);
  if (segment.kind_ == Segment::Kind::kAllocated)
    return device_.Allocate(segment.size_, v1::MEMORY_TYPE_DEVICE_LOCAL);
  return dynamic_cast<backend::VirtualMemory&>(device_).MapPages(segment.address_, segment.size_);
}

}  // namespace acceld::worker
