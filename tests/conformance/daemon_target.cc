#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/overload.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "acceld/buffer.h"
#include "acceld/client.h"
#include "acceld/device.h"
#include "acceld/graph.h"
#include "acceld/image.h"
#include "acceld/private_daemon.h"
#include "acceld/program.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "acceld/v1/image.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/registry.h"
#include "base/api/errors.h"
#include "base/api/extent.h"
#include "base/api/images.h"
#include "base/api/names.h"
#include "base/status_macros.h"
#include "tests/conformance/target.h"
#include "tests/support/fixtures.h"
#include "tests/support/matchers.h"

namespace acceld::conformance {
namespace {

using test::Must;

// One daemon serves every test, each in a session of its own.
class SharedDaemon final : public ::testing::Environment {
 public:
  const std::string& address() {
    if (!ChosenDaemon().empty()) return ChosenDaemon();
    if (daemon_ == nullptr) {
      std::vector<std::string> kinds;
      for (const backend::Registration& entry : backend::Registrations()) {
        // A browser takes seconds to start.
        if (!entry.attaches || ChosenDevice().starts_with(NameOf(entry.kind)))
          kinds.push_back(NameOf(entry.kind));
      }
      std::vector<std::string> flags = {"--backends=" + absl::StrJoin(kinds, ",")};
      for (const backend::Registration& entry : backend::Registrations()) {
        for (const auto& [key, value] : OptionsFor(entry.kind))
          flags.push_back(
              absl::StrCat("--backend_option=", NameOf(entry.kind), ".", key, "=", value));
      }
      daemon_ = Must(PrivateDaemon::Start(test::kDaemonProgram, flags));
    }
    return daemon_->address();
  }

  void TearDown() override {
    if (daemon_ != nullptr) {
      EXPECT_EQ(daemon_->Stop(), 0);
    }
  }

 private:
  std::unique_ptr<PrivateDaemon> daemon_;
};

// NOLINTNEXTLINE(cert-err58-cpp,bugprone-throwing-static-initialization): GoogleTest's way.
auto* const shared_daemon =
    static_cast<SharedDaemon*>(::testing::AddGlobalTestEnvironment(new SharedDaemon));

class DaemonTarget final : public Target {
 public:
  explicit DaemonTarget(Device device) : device_(std::move(device)), queues_{device_.queue()} {}

  const v1::Device& info() const override { return device_.info(); }

  int CreateQueue() override {
    queues_.push_back(Must(device_.CreateQueue()));
    return static_cast<int>(queues_.size()) - 1;
  }

  Span Allocate(uint64_t size, v1::MemoryType type) override {
    buffers_.push_back(device_.AllocateAsync(size, {.memory_type = type}));
    return {static_cast<int>(buffers_.size()) - 1, 0, size};
  }

  int CreateImage(const ImageShape& shape) override {
    const auto [width, height, depth] = shape.size;
    buffers_.push_back(
        Must(device_.CreateImage({shape.kind, shape.format, width, height, depth, shape.levels}))
            .bytes());
    return static_cast<int>(buffers_.size()) - 1;
  }

  void Transfer(int queue, int image, const ImageBox& box, const Span& bytes,
                bool to_image) override {
    ImageCopy copy{ImageRegion{buffers_[image],
                               box.level,
                               {box.origin.begin(), box.origin.end()},
                               {box.size.begin(), box.size.end()}},
                   RangeOf(bytes)};
    if (to_image) std::swap(copy.source, copy.target);
    queues_[queue].Copy(copy);
  }

  void Write(const Span& span, std::string_view bytes) override {
    Must(buffers_[span.buffer].Write(bytes, {.offset = span.offset}));
  }

  std::string Read(const Span& span) override {
    std::string bytes(span.size, '?');
    Must(buffers_[span.buffer].Read(bytes.data(), bytes.size(), {.offset = span.offset}));
    return bytes;
  }

  absl::StatusOr<int> Load(const v1::ProgramSource& source) override {
    ASSIGN_OR_RETURN(const Program program, device_.Load(source));
    kernels_.push_back(Must(program.GetKernel()));
    return static_cast<int>(kernels_.size()) - 1;
  }

  const v1::Kernel& Layout(int program) const override { return kernels_[program].layout(); }

  void Fill(int queue, const Span& span, uint32_t pattern) override {
    Enqueue(queue, [&](auto& to) { to.Fill(RangeOf(span), pattern); });
  }

  void Copy(int queue, const Span& source, const Span& target) override {
    Enqueue(queue, [&](auto& to) { to.Copy(RangeOf(source), RangeOf(target)); });
  }

  void Launch(int queue, int program, const Extent& grid, const Extent& block,
              const std::vector<Value>& values) override {
    std::vector<Argument> arguments;
    arguments.reserve(values.size());
    for (const Value& value : values) {
      arguments.push_back(std::visit(
          absl::Overload([&](const Span& span) { return Argument(RangeOf(span)); },
                         [&](const v1::ImageArgument& image) { return Argument(ViewOf(image)); },
                         [](const v1::Sampler& sampler) { return Argument(SamplerOf(sampler)); },
                         [](auto number) { return Argument(number); }),
          value));
    }
    const LaunchShape shape{.grid = {grid[0], grid[1], grid[2]},
                            .block = Dim(block[0], block[1], block[2])};
    Enqueue(queue, [&](auto& to) { to.Launch(kernels_[program], shape, arguments); });
  }

  void Record() override { recorder_ = device_.Record(); }

  void Replay(int queue) override {
    if (recorder_) graph_ = recorder_->Finish();
    recorder_.reset();
    queues_[queue].Replay(Must(graph_));
  }

  void Follow(int queue, int other) override { queues_[queue].Barrier({queues_[other].Barrier()}); }

  void Finish(int queue) override { Must(queues_[queue].Synchronize(test::kTestTimeout)); }

 private:
  template <typename Operation>
  void Enqueue(int queue, Operation operation) {
    recorder_ ? operation(*recorder_) : operation(queues_[queue]);
  }

  static Sampler SamplerOf(const v1::Sampler& sampler) {
    return {sampler.filter(), sampler.mip_filter(), sampler.address(), sampler.texel_coordinates()};
  }

  ImageView ViewOf(const v1::ImageArgument& image) const {
    const ImageView view{buffers_[image.image()], image.level()};
    return image.has_sampler() ? view.Sampled(SamplerOf(image.sampler())) : view;
  }

  BufferRange RangeOf(const Span& span) const {
    return buffers_[span.buffer].Slice(span.offset, span.size);
  }

  const Device device_;
  std::vector<Queue> queues_;
  std::vector<Buffer> buffers_;
  std::vector<Kernel> kernels_;
  std::optional<GraphRecorder> recorder_;
  absl::StatusOr<Graph> graph_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Target>> OpenThroughDaemon(v1::BackendKind backend) {
  auto device = Must(Connect(shared_daemon->address()))
                    .OpenDevice(ChosenDevice().empty() ? NameOf(backend) : ChosenDevice());
  if (ReasonOf(device.status()) == v1::ERROR_REASON_NO_DEVICE)
    return Unavailable(device.status().message());
  return std::make_unique<DaemonTarget>(Must(std::move(device)));
}

}  // namespace acceld::conformance
