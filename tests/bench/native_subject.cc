#include <cstring>
#include <map>

#include "absl/strings/numbers.h"
#include "backends/registry.h"
#include "base/bytes.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "tests/bench/subject.h"

namespace acceld::bench {
namespace {

class ThroughBackend final : public Subject {
 public:
  absl::Status Start(const v1::Device& info, uint32_t index, uint64_t transfer_bytes) {
    ASSIGN_OR_RETURN(driver_, backend::CreateDriver(info.backend(), backend::Options({})));
    ASSIGN_OR_RETURN(device_, driver_->Open(index));
    ASSIGN_OR_RETURN(const v1::ProgramSource source, CounterSource(info));
    ASSIGN_OR_RETURN(const backend::Binary binary, device_->Compile(source));
    ASSIGN_OR_RETURN(program_, device_->Load(source, binary));
    ASSIGN_OR_RETURN(counter_, device_->Allocate(sizeof(uint32_t), v1::MEMORY_TYPE_DEVICE_LOCAL));
    ASSIGN_OR_RETURN(payload_, device_->Allocate(transfer_bytes, v1::MEMORY_TYPE_DEVICE_LOCAL));
    ASSIGN_OR_RETURN(staging_, device_->Allocate(transfer_bytes, v1::MEMORY_TYPE_HOST_CACHED));
    ASSIGN_OR_RETURN(queue_, device_->CreateQueue());
    return Run(backend::Fill{{counter_.get(), 0, sizeof(uint32_t)}, 0});
  }

  absl::Status Launch(int count) override {
    const backend::Range binding{counter_.get(), 0, sizeof(uint32_t)};
    backend::Dispatch dispatch{.program = program_.get(), .grid = {1, 1, 1}, .block = {1, 1, 1}};
    if (program_->description().kernels(0).bindings().empty()) {
      dispatch.parameters = BytesOf(counter_->properties().address);
    } else {
      dispatch.bindings = {&binding, 1};
    }
    // Submitting in runs lets the device start while the rest is being recorded.
    constexpr int kRun = 256;
    for (int i = 1; i < count; ++i) {
      RETURN_IF_ERROR(queue_->Enqueue(dispatch));
      if (i % kRun == 0) RETURN_IF_ERROR(queue_->Signal(++value_));
    }
    return Run(dispatch);
  }

  absl::StatusOr<uint32_t> ReadCounter() override {
    uint32_t counter = 0;
    RETURN_IF_ERROR(Read(*counter_, {reinterpret_cast<char*>(&counter), sizeof(counter)}));
    return counter;
  }

  absl::Status Churn(int count) override {
    for (int i = 0; i < count; ++i) {
      RETURN_IF_ERROR(device_->Allocate(kChurnBytes, v1::MEMORY_TYPE_DEVICE_LOCAL).status());
    }
    return absl::OkStatus();
  }

  absl::Status Upload(std::span<const char> data) override {
    char* direct = payload_->properties().host;
    std::memcpy(direct != nullptr ? direct : staging_->properties().host, data.data(), data.size());
    if (direct != nullptr) return absl::OkStatus();
    return Run(backend::Copy{{staging_.get(), 0, data.size()}, payload_.get(), 0});
  }

  absl::Status Download(std::span<char> data) override { return Read(*payload_, data); }

 private:
  absl::Status Run(const backend::Command& command) {
    RETURN_IF_ERROR(queue_->Enqueue(command));
    RETURN_IF_ERROR(queue_->Signal(++value_));
    return queue_->Wait(value_, absl::InfiniteDuration()).status();
  }

  absl::Status Read(const backend::Buffer& buffer, std::span<char> data) {
    const char* source = buffer.properties().host;
    if (source == nullptr) {
      RETURN_IF_ERROR(Run(backend::Copy{{&buffer, 0, data.size()}, staging_.get(), 0}));
      source = staging_->properties().host;
    }
    std::memcpy(data.data(), source, data.size());
    return absl::OkStatus();
  }

  std::unique_ptr<backend::Driver> driver_;
  std::unique_ptr<backend::Device> device_;
  std::unique_ptr<backend::Program> program_;
  std::unique_ptr<backend::Buffer> counter_;
  std::unique_ptr<backend::Buffer> payload_;
  std::unique_ptr<backend::Buffer> staging_;
  std::unique_ptr<backend::Queue> queue_;
  uint64_t value_ = 0;
};

}  // namespace

absl::StatusOr<v1::ProgramSource> CounterSource(const v1::Device& device) {
  const std::map<int, std::string_view> sources = {
      {v1::KERNEL_FORMAT_CUDA,
       R"(extern "C" __global__ void count(unsigned* counter) { ++*counter; })"},
      {v1::KERNEL_FORMAT_GLSL, R"(#version 450
         layout(local_size_x = 1) in;
         layout(binding = 0) buffer Counter { uint counter; };
         void main() { ++counter; })"},
      {v1::KERNEL_FORMAT_C,
       "ACCELD_KERNEL void count(const acceld_group* g, uint32_t* counter) { ++*counter; }"},
      {v1::KERNEL_FORMAT_DUMMY, "count(buffer) increment"},
  };
  for (const int format : device.kernel_formats()) {
    if (!sources.contains(format)) continue;
    v1::ProgramSource source;
    source.set_format(static_cast<v1::KernelFormat>(format));
    source.set_name("count");
    source.set_code(sources.at(format));
    return source;
  }
  return Unsupported("the benchmark has no kernel for ", device.name());
}

absl::StatusOr<std::unique_ptr<Subject>> NativeSubject(const v1::Device& device,
                                                       uint64_t transfer_bytes) {
  int index = 0;
  if (!absl::SimpleAtoi(device.name().substr(device.name().find(':') + 1), &index)) {
    return InvalidArgument("device ", device.name(), " has no index");
  }
  if (device.backend() == v1::BACKEND_KIND_CUDA) return CudaSubject(device, index, transfer_bytes);
  auto subject = std::make_unique<ThroughBackend>();
  RETURN_IF_ERROR(subject->Start(device, index, transfer_bytes));
  return subject;
}

}  // namespace acceld::bench
