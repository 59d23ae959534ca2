// A device for unit tests. It has no threads: work runs only when the test calls Run, or when
// something waits for it. Its memory begins as garbage. Belongs to one thread.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"
#include "backends/features.h"

namespace acceld::worker {

class FakeDevice final : public backend::Device, public backend::MatrixLibrary {
 public:
  // Every program has these kernels.
  enum Kernel : uint8_t {
    // Multiplies the word of its binding by 10, and adds the word of its parameter block. The
    // result therefore shows which launches ran, and in which order.
    kAppendDigit,
    // The driver refuses to enqueue it.
    kRefused,
    // It loses the device when it runs.
    kFaulting,
  };
  static constexpr int64_t kKernelNanos = 700;

  struct Options {
    uint64_t capacity = UINT64_MAX;
    bool imports_host_memory = true;
  };

  struct Counts {
    uint64_t live_bytes = 0;
    uint64_t allocations = 0;
    uint64_t signals = 0;
    uint64_t graph_runs = 0;
  };

  // Runs all work that has been started. The newest queue goes first, so that work which lacks a
  // wait for an older queue gives a wrong result.
  void Run();
  Options& options() { return options_; }
  const Counts& counts() const { return counts_; }

  absl::StatusOr<std::unique_ptr<backend::Buffer>> Allocate(uint64_t size,
                                                            v1::MemoryType type) override;
  std::unique_ptr<backend::Buffer> ImportHostMemory(std::span<char> memory) override;
  absl::StatusOr<std::unique_ptr<backend::Queue>> CreateQueue() override;
  std::unique_ptr<backend::Graph> CreateGraph(std::span<const backend::Command> commands) override;
  // Of single words.
  absl::Status EnqueueGemm(backend::Queue& queue, const backend::Gemm& gemm) override;

  absl::StatusOr<std::string> CompilerIdentity(v1::KernelFormat) override { return ""; }
  absl::StatusOr<backend::Binary> Compile(const v1::ProgramSource&,
                                          backend::OfflineCompiler&) override {
    return backend::Binary();
  }
  absl::StatusOr<std::unique_ptr<backend::Program>> Load(const v1::ProgramSource&,
                                                         const backend::Binary&) override {
    return std::make_unique<backend::Program>();
  }
  std::string_view UnsupportedReason() const override { return "the device is a fake"; }

 private:
  class FakeBuffer;
  class FakeQueue;
  class FakeGraph;

  Options options_;
  Counts counts_;
  std::vector<FakeQueue*> queues_;
  // Its clock has an origin of its own, and moves only while kernels run.
  int64_t nanos_ = 123'456;
  absl::Status lost_;
};

}  // namespace acceld::worker
