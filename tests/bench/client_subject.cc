#include "acceld/client.h"
#include "base/status_macros.h"
#include "tests/bench/subject.h"

namespace acceld::bench {
namespace {

constexpr absl::Duration kTimeout = absl::Minutes(5);

class ThroughClient final : public Subject {
 public:
  ThroughClient(Device device, Kernel kernel, Buffer counter, Buffer payload)
      : device_(std::move(device)),
        queue_(device_.queue()),
        kernel_(std::move(kernel)),
        counter_(std::move(counter)),
        payload_(std::move(payload)) {}

  absl::Status Launch(int count) override {
    const auto launch = [this] {
      return queue_.Launch(kernel_, {.grid = 1, .block = 1}, {counter_});
    };
    for (int i = 1; i < count; ++i) launch();
    return launch().Wait(kTimeout);
  }

  absl::StatusOr<uint32_t> ReadCounter() override {
    ASSIGN_OR_RETURN(const auto values, counter_.Read<uint32_t>());
    return values[0];
  }

  absl::Status Churn(int count) override {
    for (int i = 0; i < count; ++i) device_.AllocateAsync(kChurnBytes, {.uninitialized = true});
    // The worker takes commands in order, so this ends after it has done them all.
    queue_.Barrier();
    return device_.Synchronize(kTimeout);
  }

  absl::Status Upload(std::span<const char> data) override { return payload_.Write(data); }

  absl::Status Download(std::span<char> data) override {
    return payload_.Read(data.data(), data.size());
  }

 private:
  const Device device_;
  const Queue queue_;
  const Kernel kernel_;
  const Buffer counter_;
  const Buffer payload_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Subject>> ClientSubject(const std::string& address,
                                                       const v1::Device& info,
                                                       uint64_t transfer_bytes) {
  ASSIGN_OR_RETURN(const Session session, Connect(address, {.name = "accelbench"}));
  ASSIGN_OR_RETURN(const Device device, session.OpenDevice(info.name()));
  ASSIGN_OR_RETURN(const v1::ProgramSource source, CounterSource(info));
  ASSIGN_OR_RETURN(const Program program, device.Load(source));
  ASSIGN_OR_RETURN(const Kernel kernel, program.GetKernel());
  ASSIGN_OR_RETURN(const Buffer counter, device.Allocate(sizeof(uint32_t)));
  ASSIGN_OR_RETURN(const Buffer payload, device.Allocate(transfer_bytes));
  return std::make_unique<ThroughClient>(device, kernel, counter, payload);
}

}  // namespace acceld::bench
