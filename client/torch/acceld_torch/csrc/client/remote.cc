#include "client/remote.h"

#include <ATen/EmptyTensor.h>

#include <algorithm>
#include <array>
#include <chrono>

#include "common/settings.h"

namespace acceld_torch {
namespace {

// After a wait the device is idle, so the first batch is short. Each later one is twice as long,
// since sending one costs as much as many calls.
constexpr size_t kFirstBatchRecords = 16;
constexpr size_t kMaxBatchRecords = 256;
constexpr size_t kBatchBytes = size_t{256} << 10;
// The stream takes no message of 4 MiB, and may put other commands beside this one.
constexpr size_t kMaxBatchBytes = size_t{2} << 20;
// How long a batch that nobody waits for may stay unsent.
constexpr auto kLinger = std::chrono::milliseconds(1);
// The watcher looks this often in vain before it sleeps. Waking it would cost several calls' time.
constexpr int kIdleLooks = 100;

}  // namespace

c10::DeviceIndex& CurrentDevice() {
  thread_local c10::DeviceIndex index = 0;
  return index;
}

Remote& Remote::At(c10::DeviceIndex index) {
  static const auto& all = *[] {
    auto* remotes = new std::deque<Remote>;
    for (c10::DeviceIndex each = 0; each < kMaxDevices; ++each) remotes->emplace_back(each);
    return remotes;
  }();
  TORCH_CHECK(index < kMaxDevices, "there is no device acceld:", int{index});
  return const_cast<Remote&>(all[index < 0 ? CurrentDevice() : index]);
}

c10::DataPtr Remote::Allocate(uint64_t size, bool alone) {
  using Sizes = Heap<BufferNote>;
  Open();
  if (size == 0) return {nullptr, device_};
  if (!alone) {
    if (c10::DataPtr memory = memory_.Take(size, call_number_)) return memory;
  }
  TORCH_CHECK_WITH(OutOfMemoryError, size < uint64_t{1} << 60, device_,
                   " is out of memory: cannot allocate ", size, " bytes");
  uint64_t buffer_size = alone ? Sizes::BlockSize(size) : Sizes::SegmentSize(size);
  NewBuffer buffer = link_.Allocate(buffer_size);
  if (buffer.id == 0 && !alone) {
    EmptyCache();
    buffer = link_.Allocate(buffer_size);
    if (buffer.id == 0 && buffer_size > Sizes::BlockSize(size))
      buffer = link_.Allocate(buffer_size = Sizes::BlockSize(size));
  }
  if (buffer.id == 0) memory_.NoteRefusal();
  TORCH_CHECK_WITH(OutOfMemoryError, buffer.id != 0, device_, " is out of memory: ", buffer.text);
  return memory_.TakeFrom(std::move(buffer), buffer_size, size, call_number_);
}

at::Tensor Remote::Empty(const Layout& layout) {
  const size_t size = at::detail::computeStorageNbytes(layout.sizes, layout.strides,
                                                       c10::elementSize(layout.dtype));
  return MakeTensor(
      c10::Storage({}, size, Allocate(size), c10::GetAllocator(kAcceld), /*resizable=*/true),
      layout, 0);
}

void Remote::EmptyCache() {
  if (!is_open_) return;
  Add(Record::kTrim, [](Batch&) {}, /*is_awaited=*/true);
  std::vector<uint64_t> idle;
  {
    const std::lock_guard lock(mutex_);
    Seal();
    idle = memory_.RemoveIdle();
  }
  for (const uint64_t buffer : idle) link_.Free(buffer);
  link_.Synchronize();
}

void Remote::Add(Record kind, c10::function_ref<void(Batch&)> write, bool is_awaited) {
  Open();
  const uint64_t settings = CurrentSettings();
  {
    const std::lock_guard lock(mutex_);
    if (batch_.records() == 0 || settings != settings_) {
      if (watcher_sleeps_) batch_begun_.notify_one();
      AddLocked(Record::kSettings, [&](Batch& batch) { batch.out().Number(settings); });
      settings_ = settings;
    }
    AddLocked(kind, write);
    if (is_awaited || (batch_.records() < batch_limit_ && batch_.size() < kBatchBytes)) return;
    batch_limit_ = std::min(2 * batch_limit_, kMaxBatchRecords);
    Seal();
  }
  link_.Send();
}

void Remote::AddLocked(Record kind, c10::function_ref<void(Batch&)> write) {
  const Batch::Mark mark = batch_.BeginRecord(kind, call_number_);
  try {
    write(batch_);
    TORCH_CHECK(batch_.size() <= kMaxBatchBytes, "a call's arguments take ",
                batch_.size() - mark.bytes, " bytes, and acceld sends up to ",
                kMaxBatchBytes - kBatchBytes, "; pass fewer tensors, or put them on the device");
  } catch (...) {
    batch_.Undo(mark);
    throw;
  }
  batch_.EndRecord();
  ++call_number_;
}

void Remote::Seal() {
  if (batch_.records() == 0) return;
  const uint64_t first_call = call_number_ - batch_.records();
  sealed_.push_back({batch_.Seal(prefix_, first_buffer_), first_call});
  sealed_bytes_ += sealed_.back().bytes.size();
}

const Link& Remote::Flushed() {
  Open();
  const std::lock_guard lock(mutex_);
  Seal();
  batch_limit_ = kFirstBatchRecords;
  return link_;
}

bool Remote::HasValues(const at::Tensor& tensor) {
  const Block* block = BlockOf(tensor);
  const std::lock_guard lock(mutex_);
  return block == nullptr || !failures_.Covers(*block);
}

void Remote::CheckValues(const at::Tensor& tensor) {
  const Block* block = BlockOf(tensor);
  const std::lock_guard lock(mutex_);
  if (block != nullptr) failures_.Check(*block);
}

void Remote::Attach(std::string prefix, std::string first_buffer, bool is_cuda) {
  const std::lock_guard lock(mutex_);
  prefix_ = std::move(prefix);
  first_buffer_ = std::move(first_buffer);
  batch_limit_ = kFirstBatchRecords;
  is_cuda_ = is_cuda;
  is_open_ = true;
}

size_t Remote::sealed_bytes() {
  const std::lock_guard lock(mutex_);
  return sealed_bytes_;
}

std::optional<Remote::Request> Remote::TakeSealed() {
  const std::lock_guard lock(mutex_);
  if (sealed_.empty()) return std::nullopt;
  Request request = std::move(sealed_.front());
  sealed_.pop_front();
  sealed_bytes_ -= request.bytes.size();
  return request;
}

bool Remote::Fail(std::optional<uint64_t> first_call, std::string message,
                  std::vector<std::string> recovery) {
  const std::lock_guard lock(mutex_);
  if (first_call) {
    if (*first_call < failures_.end()) return false;
    batch_.Clear();
    sealed_.clear();
    sealed_bytes_ = 0;
    // Blocks that have been allocated for the next call go with the others.
    failures_.Add(*first_call, ++call_number_, std::move(message));
  }
  for (std::string& request : recovery) {
    sealed_bytes_ += request.size();
    sealed_.push_front({std::move(request), std::nullopt});
  }
  return true;
}

void Remote::Lose(std::string message) {
  const std::lock_guard lock(mutex_);
  is_open_ = false;
  batch_.Clear();
  sealed_.clear();
  sealed_bytes_ = 0;
  failures_.NoteLoss(std::move(message));
  memory_.Lose();
}

bool Remote::AwaitLeftovers() {
  std::unique_lock lock(mutex_);
  for (int idle = 0; !is_stopped_;) {
    const uint64_t number = batch_.number();
    const bool had_calls = batch_.records() > 0;
    watcher_sleeps_ = idle >= kIdleLooks;
    if (watcher_sleeps_) {
      batch_begun_.wait(lock);
      watcher_sleeps_ = false;
    } else {
      batch_begun_.wait_for(lock, kLinger);
    }
    if (had_calls && batch_.number() == number) {
      Seal();
      return true;
    }
    idle = batch_.records() == 0 && batch_.number() == number ? idle + 1 : 0;
  }
  return false;
}

void Remote::Stop() {
  const std::lock_guard lock(mutex_);
  is_stopped_ = true;
  batch_begun_.notify_all();
}

}  // namespace acceld_torch
