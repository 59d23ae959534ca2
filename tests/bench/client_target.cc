#include "tests/bench/client_target.h"

#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/status.h"
#include "acceld/buffer.h"
#include "acceld/graph.h"
#include "acceld/image.h"
#include "acceld/v1/image.pb.h"
#include "acceld/v1/program.pb.h"
#include "base/status_macros.h"
#include "tests/bench/target.h"

namespace acceld::bench {
namespace {

class ThroughClient final : public BenchmarkTarget, public PictureTarget {
 public:
  explicit ThroughClient(const Counting& counting)
      : device_(counting.device),
        queue_(device_.queue()),
        kernel_(counting.kernel),
        counter_(device_.AllocateAsync(sizeof(uint32_t))) {}

  absl::Status Launch(int count) override {
    const auto launch = [this] { return queue_.Launch(kernel_, kOneThread, {counter_}); };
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

  absl::Status Record(int count) override {
    GraphRecorder recorder = device_.Record();
    for (int i = 0; i < count; ++i) recorder.Launch(kernel_, kOneThread, {counter_});
    graph_ = recorder.Finish();
    return graph_.status();
  }
  absl::Status Replay(int count) override {
    for (int i = 1; i < count; ++i) queue_.Replay(*graph_);
    return queue_.Replay(*graph_).Wait(kTimeout);
  }

  absl::Status Reserve(uint64_t bytes) override {
    payload_ = device_.Allocate(bytes);
    return payload_.status();
  }
  absl::Status Upload(std::span<const char> data) override { return payload_->Write(data); }
  absl::Status Download(std::span<char> data) override {
    return payload_->Read(data.data(), data.size());
  }

  absl::StatusOr<std::span<char>> Map() override {
    mapped_ = device_.AllocateAsync(payload_->size(), {.memory_type = v1::MEMORY_TYPE_HOST_CACHED});
    mapping_ = mapped_->Map();
    RETURN_IF_ERROR(mapping_.status());
    return mapping_->As<char>();
  }

  absl::Status CopyMapped(bool to_device) override {
    if (to_device) {
      RETURN_IF_ERROR(mapping_->Flush());
      return queue_.Copy(*mapped_, *payload_).Wait(kTimeout);
    }
    RETURN_IF_ERROR(queue_.Copy(*payload_, *mapped_).Wait(kTimeout));
    return mapping_->Invalidate();
  }

  absl::Status MakePictures(uint32_t width, uint32_t height,
                            const v1::ProgramSource& filter) override {
    const ImageOptions options{.format = v1::IMAGE_FORMAT_RGBA8, .width = width, .height = height};
    ASSIGN_OR_RETURN(picture_, device_.CreateImage(options));
    ASSIGN_OR_RETURN(filtered_, device_.CreateImage(options));
    ASSIGN_OR_RETURN(const Program program, device_.Load(filter));
    filter_ = program.GetKernel();
    filter_shape_.grid = Dim(width / kGroupSide, height / kGroupSide);
    return filter_.status();
  }
  absl::Status UploadPicture(std::span<const char> texels) override {
    return picture_->bytes().Write(texels);
  }
  absl::Status Filter(int count) override {
    const auto launch = [this] {
      return queue_.Launch(*filter_, filter_shape_, {*picture_, *filtered_});
    };
    for (int i = 1; i < count; ++i) launch();
    return launch().Wait(kTimeout);
  }
  absl::Status DownloadPicture(std::span<char> texels) override {
    return filtered_->bytes().Read(texels.data(), texels.size());
  }

 private:
  const Device device_;
  const Queue queue_;
  const Kernel kernel_;
  const Buffer counter_;
  absl::StatusOr<Graph> graph_;
  absl::StatusOr<Buffer> payload_;
  absl::StatusOr<Buffer> mapped_;
  absl::StatusOr<Mapping> mapping_;
  absl::StatusOr<Image> picture_;
  absl::StatusOr<Image> filtered_;
  absl::StatusOr<Kernel> filter_;
  LaunchShape filter_shape_;
};

}  // namespace

absl::StatusOr<Counting> Counting::Open(const std::string& address, const v1::Device& info) {
  ASSIGN_OR_RETURN(const Session session, Connect(address, {.name = "accelbench"}));
  ASSIGN_OR_RETURN(const Device device, session.OpenDevice(info.name()));
  ASSIGN_OR_RETURN(const v1::ProgramSource source, CounterSource(info));
  ASSIGN_OR_RETURN(const Program program, device.Load(source));
  ASSIGN_OR_RETURN(const Kernel kernel, program.GetKernel());
  return Counting{session, device, kernel};
}

absl::StatusOr<std::unique_ptr<BenchmarkTarget>> ClientTarget(const std::string& address,
                                                              const v1::Device& device) {
  ASSIGN_OR_RETURN(const Counting counting, Counting::Open(address, device));
  return std::make_unique<ThroughClient>(counting);
}

}  // namespace acceld::bench
