// acceld's own backend without the daemon, for devices whose memory is the host's.
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"
#include "backends/options.h"
#include "backends/registry.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "tests/bench/setup.h"
#include "tests/bench/target.h"

namespace acceld::bench {
namespace {

class ThroughBackend final : public BenchmarkTarget {
 public:
  absl::Status Start(const Setup& setup) {
    ASSIGN_OR_RETURN(const uint32_t index, IndexOf(setup.device));
    ASSIGN_OR_RETURN(driver_, backend::CreateDriver(setup.device.backend(), backend::Options({})));
    ASSIGN_OR_RETURN(device_, driver_->Open(index));
    ASSIGN_OR_RETURN(const v1::ProgramSource source, CounterSource(setup.device));
    ASSIGN_OR_RETURN(program_, device_->Load(source, {.code = setup.binary}));
    ASSIGN_OR_RETURN(counter_, device_->Allocate(sizeof(uint32_t), v1::MEMORY_TYPE_UNIFIED));
    ASSIGN_OR_RETURN(queue_, device_->CreateQueue());
    return Run(backend::Fill{{counter_.get(), 0, sizeof(uint32_t)}, 0});
  }

  absl::Status Launch(int count) override {
    const backend::Dispatch dispatch{.program = program_.get(),
                                     .grid = {1, 1, 1},
                                     .block = {1, 1, 1},
                                     .parameters = BytesOf(counter_->properties().address)};
    // Submitting in runs lets the device start while the rest is being recorded.
    constexpr int kRun = 256;
    for (int i = 1; i < count; ++i) {
      RETURN_IF_ERROR(queue_->Enqueue(dispatch));
      if (i % kRun == 0) RETURN_IF_ERROR(queue_->Signal(++value_));
    }
    return Run(dispatch);
  }

  absl::StatusOr<uint32_t> ReadCounter() override {
    return *reinterpret_cast<const uint32_t*>(counter_->properties().host);
  }

  absl::Status Churn(int count) override {
    for (int i = 0; i < count; ++i) {
      RETURN_IF_ERROR(device_->Allocate(kChurnBytes, v1::MEMORY_TYPE_DEVICE_LOCAL).status());
    }
    return absl::OkStatus();
  }

  absl::Status Record(int count) override {
    recorded_ = count;
    return absl::OkStatus();
  }
  absl::Status Replay(int count) override { return Launch(count * recorded_); }

  absl::Status Reserve(uint64_t bytes) override {
    ASSIGN_OR_RETURN(payload_, device_->Allocate(bytes, v1::MEMORY_TYPE_UNIFIED));
    bytes_ = bytes;
    return absl::OkStatus();
  }
  absl::Status Upload(std::span<const char> data) override {
    std::memcpy(payload_->properties().host, data.data(), data.size());
    return absl::OkStatus();
  }
  absl::Status Download(std::span<char> data) override {
    std::memcpy(data.data(), payload_->properties().host, data.size());
    return absl::OkStatus();
  }

  absl::StatusOr<std::span<char>> Map() override {
    ASSIGN_OR_RETURN(mapped_, device_->Allocate(bytes_, v1::MEMORY_TYPE_HOST_CACHED));
    return std::span(mapped_->properties().host, bytes_);
  }
  absl::Status CopyMapped(bool to_device) override {
    return Run(to_device ? backend::Copy{{mapped_.get(), 0, bytes_}, payload_.get()}
                         : backend::Copy{{payload_.get(), 0, bytes_}, mapped_.get()});
  }

 private:
  absl::Status Run(const backend::Command& command) {
    RETURN_IF_ERROR(queue_->Enqueue(command));
    RETURN_IF_ERROR(queue_->Signal(++value_));
    return queue_->Wait(value_, absl::InfiniteDuration()).status();
  }

  std::unique_ptr<backend::Driver> driver_;
  std::unique_ptr<backend::Device> device_;
  std::unique_ptr<backend::Program> program_;
  std::unique_ptr<backend::Buffer> counter_;
  std::unique_ptr<backend::Buffer> payload_;
  std::unique_ptr<backend::Buffer> mapped_;
  std::unique_ptr<backend::Queue> queue_;
  uint64_t value_ = 0;
  uint64_t bytes_ = 0;
  int recorded_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<BenchmarkTarget>> BackendTarget(const Setup& setup) {
  auto target = std::make_unique<ThroughBackend>();
  RETURN_IF_ERROR(target->Start(setup));
  return target;
}

}  // namespace acceld::bench
