// What the benchmark times: the same work, through acceld or natively. Belongs to one thread.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"

namespace acceld::bench {

// It has a kernel that adds 1 to a counter on the device, and one buffer for transfers.
class Subject {
 public:
  virtual ~Subject() = default;

  // Launches `count` times without waiting, and then waits.
  virtual absl::Status Launch(int count) = 0;
  virtual absl::StatusOr<uint32_t> ReadCounter() = 0;
  // Allocates and frees kChurnBytes, uninitialised, `count` times without waiting, and then waits.
  virtual absl::Status Churn(int count) = 0;
  virtual absl::Status Upload(std::span<const char> data) = 0;
  virtual absl::Status Download(std::span<char> data) = 0;

  static constexpr uint64_t kChurnBytes = 1 << 20;
};

// The counting kernel, in a format that `device` takes.
absl::StatusOr<v1::ProgramSource> CounterSource(const v1::Device& device);

// Through the public C++ client, with its default settings.
absl::StatusOr<std::unique_ptr<Subject>> ClientSubject(const std::string& address,
                                                       const v1::Device& device,
                                                       uint64_t transfer_bytes);

// In this process. CUDA calls the driver API; other backends call acceld's own backend, which is a
// thin layer over the vendor's API.
absl::StatusOr<std::unique_ptr<Subject>> NativeSubject(const v1::Device& device,
                                                       uint64_t transfer_bytes);
absl::StatusOr<std::unique_ptr<Subject>> CudaSubject(const v1::Device& device, int index,
                                                     uint64_t transfer_bytes);

}  // namespace acceld::bench
