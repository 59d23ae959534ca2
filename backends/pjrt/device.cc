#include "backends/pjrt/device.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

#include "absl/functional/overload.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/host/device.h"
#include "backends/host/queue.h"
#include "backends/pjrt/memory.h"
#include "backends/pjrt/program.h"
#include "base/api/errors.h"

namespace acceld::backend::pjrt {
namespace {

// Copies and fills are the host's, once their ranges have left the device.
class PjrtQueue final : public host::HostQueue {
 public:
  explicit PjrtQueue(Memory& memory) : HostQueue(absl::ZeroDuration()), memory_(memory) {}

  absl::Status Enqueue(const Command& command) override {
    using enum Memory::Access;
    Command on_host = command;
    std::visit(absl::Overload(
                   [&](Copy& copy) {
                     copy.source.buffer = Reach(copy.source, kRead);
                     copy.target =
                         Reach({copy.target, copy.target_offset, copy.source.size}, kOverwrite);
                   },
                   [&](StridedCopy& copy) {
                     copy.source.buffer = Reach(copy.source, kRead);
                     copy.target.buffer = Reach(copy.target, kChange);
                   },
                   [&](Fill& fill) { fill.range.buffer = Reach(fill.range, kOverwrite); },
                   [](Dispatch&) {}),
               on_host);
    return HostQueue::Enqueue(on_host);
  }

 private:
  const Buffer* Reach(const Range& range, Memory::Access access) {
    Record([&memory = memory_, range, access] {
      const absl::Status status = memory.Reach(range, access);
      return status.ok() ? status : DeviceLost(status.message());
    });
    return Memory::Backing(range.buffer);
  }

  Memory& memory_;
};

class PjrtDevice final : public host::HostDevice {
 public:
  PjrtDevice(const Plugin& plugin, PJRT_Device* device)
      : plugin_(plugin), device_(device), memory_(plugin, device) {}

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(uint64_t size, v1::MemoryType type) override {
    return memory_.Allocate(size, type);
  }

  absl::StatusOr<std::unique_ptr<Queue>> CreateQueue() override {
    return std::make_unique<PjrtQueue>(memory_);
  }

  std::string_view UnsupportedReason() const override {
    return "an XLA program is a function of its arrays alone, and no host callback is registered";
  }

  absl::StatusOr<std::string> CompilerIdentity(v1::KernelFormat) override { return ""; }

  absl::StatusOr<Binary> Compile(const v1::ProgramSource& source, OfflineCompiler&) override {
    return Binary{.code = source.code()};
  }

  absl::StatusOr<std::unique_ptr<Program>> Load(const v1::ProgramSource& source,
                                                const Binary& binary) override {
    return LoadModule(plugin_, device_, memory_, source.name(), binary.code);
  }

 private:
  const Plugin plugin_;
  PJRT_Device* const device_;
  Memory memory_;
};

}  // namespace

std::unique_ptr<Device> OpenDevice(const Plugin& plugin, PJRT_Device* device) {
  return std::make_unique<PjrtDevice>(plugin, device);
}

}  // namespace acceld::backend::pjrt
