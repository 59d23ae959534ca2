#include "client/runtime.h"

#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <utility>

#include "client/generator.h"
#include "client/link.h"
#include "client/remote.h"
#include "client/transfers.h"
#include "common/layout.h"

namespace acceld_torch {
namespace {

class DeviceAllocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t size) override { return Remote::At(-1).Allocate(size); }
  void copy_data(void* /*target*/, const void* /*source*/, size_t /*size*/) const override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "acceld has no tensors that are copied on writing");
  }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {
    for (c10::DeviceIndex index = 0; index < kMaxDevices; ++index) {
      ForgetStaging(Remote::At(index));
      Remote::At(index).EmptyCache();
    }
  }
  void recordStream(const c10::DataPtr& /*memory*/, c10::Stream /*stream*/) override {}
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    return Remote::At(index).memory().stats();
  }
  void resetAccumulatedStats(c10::DeviceIndex index) override {
    Remote::At(index).memory().ResetTotals();
  }
  void resetPeakStats(c10::DeviceIndex index) override { Remote::At(index).memory().ResetPeaks(); }
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) override {
    return Remote::At(index).Flushed().MemoryInfo();
  }
};

// No driver is in this process, so it is ordinary memory that answers to is_pinned.
class PinnedAllocator final : public c10::Allocator {
 public:
  static PinnedAllocator& Get() {
    static auto& allocator = *new PinnedAllocator;
    return allocator;
  }

  c10::DataPtr allocate(size_t size) override {
    size = std::max<size_t>(size, 1);
    void* memory = c10::alloc_cpu(size);
    const std::lock_guard lock(mutex_);
    sizes_[static_cast<char*>(memory)] = size;
    return {memory, memory, Free, c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return Free; }
  void copy_data(void* target, const void* source, size_t size) const override {
    default_copy_data(target, source, size);
  }

  bool Contains(const void* memory) {
    const auto* address = static_cast<const char*>(memory);
    const std::lock_guard lock(mutex_);
    const auto after = sizes_.upper_bound(address);
    if (after == sizes_.begin()) return false;
    const auto& [start, size] = *std::prev(after);
    return address < start + size;
  }

 private:
  static void Free(void* memory) {
    {
      const std::lock_guard lock(Get().mutex_);
      Get().sizes_.erase(static_cast<char*>(memory));
    }
    c10::free_cpu(memory);
  }

  std::mutex mutex_;
  std::map<const char*, size_t> sizes_;
};

struct Event {
  c10::DeviceIndex device;
  uint64_t mark;
};

// A device's streams are names for its one queue, so work on them is always in order.
class DeviceGuard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return kAcceld; }
  c10::DeviceIndex deviceCount() const noexcept override { return Link::DeviceCount(); }
  c10::Device getDevice() const override { return {kAcceld, CurrentDevice()}; }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) CurrentDevice() = device.index();
  }
  void setDevice(c10::Device device) const override { CurrentDevice() = Own(device).index(); }
  c10::Device exchangeDevice(c10::Device device) const override {
    return {kAcceld, std::exchange(CurrentDevice(), Own(device).index())};
  }

  c10::Stream getStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::UNSAFE, Own(device), CurrentStream(device));
  }
  c10::Stream getDefaultStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::UNSAFE, Own(device), 0);
  }
  c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
    static std::atomic<c10::StreamId> last = 0;
    return c10::Stream(c10::Stream::UNSAFE, Own(device), ++last);
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*is_urgent*/) const override {
    return getNewStream(device, 0);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    return c10::Stream(c10::Stream::UNSAFE, stream.device(),
                       std::exchange(CurrentStream(stream.device()), stream.id()));
  }
  bool queryStream(const c10::Stream& stream) const override {
    Remote& remote = Remote::Of(stream.device());
    return !remote.is_open() || remote.Flushed().IsIdle();
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    synchronizeDevice(stream.device_index());
  }
  void synchronizeDevice(c10::DeviceIndex index) const override {
    if (Remote::At(index).is_open()) Remote::At(index).Flushed().Synchronize();
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*index*/,
              c10::EventFlag flag) const override {
    const bool is_timed = flag == c10::EventFlag::BACKEND_DEFAULT;
    const Event recorded{stream.device_index(),
                         Remote::Of(stream.device()).Flushed().Mark(is_timed)};
    if (*event == nullptr) *event = new Event;
    *static_cast<Event*>(*event) = recorded;
  }
  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<Event*>(event);
  }
  // Devices share nothing but copies, which order themselves.
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
  bool queryEvent(void* event) const override {
    const auto* own = static_cast<const Event*>(event);
    return own == nullptr || Remote::At(own->device).link().HasPassed(own->mark);
  }
  void synchronizeEvent(void* event) const override {
    if (const auto* own = static_cast<const Event*>(event))
      Remote::At(own->device).link().Await(own->mark);
  }
  double elapsedTime(void* first, void* second, c10::DeviceIndex index) const override {
    return Remote::At(index).link().MillisecondsBetween(static_cast<const Event*>(first)->mark,
                                                        static_cast<const Event*>(second)->mark);
  }

 private:
  static c10::Device Own(c10::Device device) { return Remote::Of(device).device(); }
  static c10::StreamId& CurrentStream(c10::Device device) {
    thread_local std::array<c10::StreamId, kMaxDevices> streams{};
    return streams[Own(device).index()];
  }
};

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return Link::DeviceCount() > 0; }
  c10::DeviceIndex deviceCount() const override { return Link::DeviceCount(); }
  bool hasPrimaryContext(c10::DeviceIndex index) const override {
    return Remote::At(index).is_open();
  }
  c10::DeviceIndex getCurrentDevice() const override { return CurrentDevice(); }
  void setCurrentDevice(c10::DeviceIndex index) const override { exchangeDevice(index); }
  c10::DeviceIndex exchangeDevice(c10::DeviceIndex index) const override {
    return std::exchange(CurrentDevice(), Remote::At(index).device().index());
  }
  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex index) const override {
    return exchangeDevice(index);
  }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return Generator::Default(index);
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    return Generator::Make(index);
  }

  c10::Allocator* getPinnedMemoryAllocator() const override { return &PinnedAllocator::Get(); }
  bool isPinnedPtr(const void* memory) const override {
    return PinnedAllocator::Get().Contains(memory);
  }

  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t size) const override {
    TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
    const at::Tensor resized = Remote::Of(storage.device()).EmptyBytes(static_cast<int64_t>(size));
    const Layout kept{c10::kByte, {static_cast<int64_t>(std::min(size, storage.nbytes()))}, {1}};
    Copy(MakeTensor(resized.storage(), kept, 0), MakeTensor(storage, kept, 0));
    storage.set_data_ptr_noswap(resized.storage().set_data_ptr({nullptr, storage.device()}));
    storage.set_nbytes(size);
  }
};

}  // namespace

void RegisterRuntime() {
  c10::SetAllocator(kAcceld, new DeviceAllocator);
  const c10::impl::DeviceGuardImplRegistrar guard(kAcceld, new DeviceGuard);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
}

}  // namespace acceld_torch
