#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/overload.h"
#include "absl/status/statusor.h"
#include "acceld/v1/command.pb.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/image.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"
#include "backends/features.h"
#include "backends/images.h"
#include "backends/options.h"
#include "backends/registry.h"
#include "base/api/errors.h"
#include "base/api/extent.h"
#include "base/api/images.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "server/core/validation/arguments.h"
#include "server/core/validation/image_arguments.h"
#include "server/protocol/wire.h"
#include "tests/conformance/target.h"
#include "tests/support/fixtures.h"
#include "tests/support/matchers.h"

// lavapipe runs in this process, and leaks an LLVM listener for each shader. ROCm's compiler,
// ONNX Runtime's cpuinfo and the dynamic loader that comes with Direct3D leak too. A PJRT client
// lasts as long as its process.
// NOLINTNEXTLINE(bugprone-reserved-identifier): LeakSanitizer chooses the name.
extern "C" const char* __lsan_default_suppressions() {
  return "leak:libLLVM\nleak:libamd_comgr\nleak:pjrt::Plugin::Open\nleak:xla_cpu_pjrt\n"
         "leak:cpuinfo_\nleak:direct3d*ld-linux";
}

namespace acceld::conformance {
namespace {

using test::Must;

class DirectTarget final : public Target {
 public:
  DirectTarget(v1::BackendKind kind, std::unique_ptr<backend::Driver> driver, v1::Device info)
      : kind_(kind),
        driver_(std::move(driver)),
        info_(std::move(info)),
        device_(Must(driver_->Open(0))) {
    CreateQueue();
  }

  ~DirectTarget() override {
    for (Lane& lane : lanes_) {
      lane.queue->Signal(++lane.value).IgnoreError();
      lane.queue->Wait(lane.value, test::kTestTimeout).IgnoreError();
    }
  }

  const v1::Device& info() const override { return info_; }

  int CreateQueue() override {
    lanes_.push_back({Must(device_->CreateQueue())});
    return static_cast<int>(lanes_.size()) - 1;
  }

  Span Allocate(uint64_t size, v1::MemoryType type) override {
    const uint64_t padded = RoundUp(size, 4);
    const auto& properties =
        buffers_.emplace_back(Must(device_->Allocate(padded, type)))->properties();
    EXPECT_GE(properties.size, padded);
    EXPECT_TRUE(type == v1::MEMORY_TYPE_DEVICE_LOCAL || properties.host != nullptr);
    const int buffer = static_cast<int>(buffers_.size()) - 1;
    if (!properties.zeroed) Fill(0, {buffer, 0, padded}, 0);
    Finish(0);
    return {buffer, 0, size};
  }

  int CreateImage(const ImageShape& shape) override {
    buffers_.push_back(Must(dynamic_cast<backend::ImageSupport&>(*device_).CreateImage(shape)));
    return static_cast<int>(buffers_.size()) - 1;
  }

  void Transfer(int queue, int image, const ImageBox& box, const Span& bytes,
                bool to_image) override {
    Must(backend::EnqueueLibraryCall(
        *device_, *lanes_[queue].queue,
        backend::ImageTransfer{buffers_[image].get(), box, RangeOf(bytes), to_image}));
  }

  void Write(const Span& span, std::string_view bytes) override {
    const Span staging = Allocate(bytes.size(), v1::MEMORY_TYPE_HOST_VISIBLE);
    bytes.copy(buffers_[staging.buffer]->properties().host, bytes.size());
    CopyNow(staging, span);
  }

  std::string Read(const Span& span) override {
    const Span staging = Allocate(span.size, v1::MEMORY_TYPE_HOST_CACHED);
    CopyNow(span, staging);
    return {buffers_[staging.buffer]->properties().host, span.size};
  }

  absl::StatusOr<int> Load(const v1::ProgramSource& source) override {
    backend::Binary binary{.code = source.code()};
    if (!Must(device_->CompilerIdentity(source.format())).empty()) {
      ASSIGN_OR_RETURN(binary, device_->Compile(source, *driver_));
    }
    ASSIGN_OR_RETURN(auto program, device_->Load(source, binary));
    programs_.push_back(std::move(program));
    return static_cast<int>(programs_.size()) - 1;
  }

  const v1::Kernel& Layout(int program) const override {
    return programs_[program]->description().kernels(0);
  }

  void Fill(int queue, const Span& span, uint32_t pattern) override {
    Enqueue(queue, backend::Fill{RangeOf(span), pattern});
  }

  void Copy(int queue, const Span& source, const Span& target) override {
    Enqueue(queue, backend::Copy{RangeOf(source), RangeOf(target).buffer, target.offset});
  }

  void Launch(int queue, int program, const Extent& grid, const Extent& block,
              const std::vector<Value>& arguments) override {
    auto& [packed, bindings, images] = launches_.emplace_back();
    packed = Pack(program, grid, block, arguments);
    bindings.reserve(packed.bindings.size());
    for (const wire::Range& range : packed.bindings) {
      bindings.push_back(RangeOf({static_cast<int>(range.buffer), range.offset, range.size}));
    }
    for (const wire::Patch& patch : packed.patches) {
      const uint64_t address =
          buffers_[static_cast<int>(patch.buffer)]->properties().address + patch.buffer_offset;
      std::memcpy(&packed.parameters[patch.parameter_offset], &address, sizeof(address));
    }
    for (const core::ImageUse& use : packed.images) {
      const auto& [image, access, place, is_handle] = use.argument;
      const backend::ImageView view{
          use.shape != nullptr ? buffers_[static_cast<int>(image)].get() : nullptr, access};
      if (is_handle != 0) {
        packed.parameters.replace(place, sizeof(uint64_t), BytesOf(Must(backend::HandleOf(view))));
        continue;
      }
      bindings[place] = {};
      images.resize(bindings.size());
      images[place] = view;
    }
    Enqueue(queue, backend::Dispatch{.program = programs_[program].get(),
                                     .grid = grid,
                                     .block = block,
                                     .parameters = packed.parameters,
                                     .bindings = bindings,
                                     .images = images});
  }

  void Record() override { recording_ = true; }

  void Replay(int queue) override {
    if (std::exchange(recording_, false)) graph_ = device_->CreateGraph(recorded_);
    // A backend may decline, so only this shows that those which have graphs do use them.
    EXPECT_EQ(graph_ != nullptr,
              kind_ == v1::BACKEND_KIND_CUDA || kind_ == v1::BACKEND_KIND_VULKAN);
    for (size_t i = 0; i < recorded_.size(); ++i) {
      if (graph_ == nullptr) {
        Enqueue(queue, recorded_[i]);
      } else {
        EXPECT_EQ(graph_->Replace(i, recorded_[i]), kind_ == v1::BACKEND_KIND_CUDA);
      }
    }
    if (graph_ != nullptr) Must(graph_->EnqueueOn(*lanes_[queue].queue));
  }

  void Follow(int queue, int other) override {
    Lane& leader = lanes_[other];
    Must(leader.queue->Signal(++leader.value));
    Must(lanes_[queue].queue->EnqueueWait(*leader.queue, leader.value));
  }

  void Finish(int queue) override {
    Lane& lane = lanes_[queue];
    // Values may skip.
    lane.value += 3;
    Must(lane.queue->Signal(lane.value));
    EXPECT_EQ(Must(lane.queue->Wait(lane.value, test::kTestTimeout)), lane.value);
    EXPECT_EQ(Must(lane.queue->Completed()), lane.value);
  }

 private:
  struct Lane {
    std::unique_ptr<backend::Queue> queue;
    uint64_t value = 0;
  };

  void Enqueue(int queue, const backend::Command& command) {
    if (recording_) {
      recorded_.push_back(command);
    } else {
      Must(lanes_[queue].queue->Enqueue(command));
    }
  }

  backend::Range RangeOf(const Span& span) const {
    return {buffers_[span.buffer].get(), span.offset, span.size};
  }

  void CopyNow(const Span& source, const Span& target) {
    for (int other = 1; other < std::ssize(lanes_); ++other) Follow(0, other);
    Copy(0, source, target);
    Finish(0);
  }

  core::PackedLaunch Pack(int program, const Extent& grid, const Extent& block,
                          const std::vector<Value>& arguments) const {
    v1::Launch launch;
    *launch.mutable_grid() = ToDim3(grid);
    *launch.mutable_block() = ToDim3(block);
    for (const Value& value : arguments) {
      v1::Argument& argument = *launch.add_arguments();
      std::visit(
          absl::Overload([&](uint32_t number) { argument.set_u32(number); },
                         [&](float number) { argument.set_f32(number); },
                         [&](const v1::ImageArgument& image) { *argument.mutable_image() = image; },
                         [&](const v1::Sampler& sampler) { *argument.mutable_sampler() = sampler; },
                         [&](const Span& span) {
                           argument.mutable_buffer()->set_buffer(span.buffer);
                           argument.mutable_buffer()->set_offset(span.offset);
                           argument.mutable_buffer()->set_size(span.size);
                         }),
          value);
    }
    const auto resolve = [](const v1::BufferRange& range,
                            v1::BufferUsage) -> absl::StatusOr<wire::Range> {
      return wire::Range{BufferId{range.buffer()}, range.offset(), range.size()};
    };
    core::PackedLaunch packed;
    const auto resolve_image = [this](uint64_t id) { return buffers_[id]->properties().image; };
    Must(core::PackLaunch(launch, Layout(program), info_, resolve, resolve_image, packed));
    return packed;
  }

  const v1::BackendKind kind_;
  const std::unique_ptr<backend::Driver> driver_;
  const v1::Device info_;
  const std::unique_ptr<backend::Device> device_;
  std::vector<std::unique_ptr<backend::Buffer>> buffers_;
  std::vector<std::unique_ptr<backend::Program>> programs_;
  // What recorded dispatches view.
  std::deque<
      std::tuple<core::PackedLaunch, std::vector<backend::Range>, std::vector<backend::ImageView>>>
      launches_;
  std::vector<backend::Command> recorded_;
  bool recording_ = false;
  std::unique_ptr<backend::Graph> graph_;
  std::vector<Lane> lanes_;
};

}  // namespace

std::map<std::string, std::string> OptionsFor(v1::BackendKind backend) {
  // NOLINTBEGIN(concurrency-mt-unsafe)
  if (backend == v1::BACKEND_KIND_VULKAN && std::getenv("VK_ADD_LAYER_PATH") != nullptr)
    return {{"validate", "true"}};
  // The CUDA test double runs the PTX that this leaves in a cubin.
  if (backend == v1::BACKEND_KIND_CUDA && std::getenv("ACCELD_TEST_CUDA_HOST") != nullptr)
    return {{"line_info", "true"}, {"nvcc", "off"}};
  const char* plugin = std::getenv("ACCELD_TEST_PJRT_PLUGIN");
  // NOLINTEND(concurrency-mt-unsafe)
  if (backend == v1::BACKEND_KIND_PJRT && plugin != nullptr) return {{"plugin", plugin}};
  return {};
}

absl::StatusOr<std::unique_ptr<Target>> OpenDirectly(v1::BackendKind backend) {
  ASSIGN_OR_RETURN(auto driver,
                   backend::CreateDriver(backend, backend::Options(OptionsFor(backend))));
  const auto devices = driver->Enumerate();
  if (!devices.ok() || devices->empty())
    return Unavailable("no device: ", devices.status().message());
  return std::make_unique<DirectTarget>(backend, std::move(driver), devices->front());
}

}  // namespace acceld::conformance
