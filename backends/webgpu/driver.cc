#include "backends/webgpu/driver.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/image.pb.h"
#include "acceld/v1/program.pb.h"
#include "acceld/v1/video.pb.h"
#include "backends/attached/connection.h"
#include "backends/attached/device.h"
#include "backends/attached/protocol.h"
#include "backends/attached/queue.h"
#include "backends/attached/recorder.h"
#include "backends/describe.h"
#include "backends/images.h"
#include "backends/video.h"
#include "backends/webgpu/codec.h"
#include "backends/webgpu/program.h"
#include "backends/wgsl/rules.h"
#include "base/api/images.h"
#include "base/os/file.h"
#include "base/status_macros.h"

namespace acceld::backend::webgpu {
namespace {

class BrowserDevice final : public attached::AgentDevice, public ImageSupport, public VideoSupport {
 public:
  using AgentDevice::AgentDevice;

  absl::StatusOr<std::unique_ptr<Image>> CreateImage(const ImageShape& shape) override {
    auto image =
        std::make_unique<attached::InAgent<Image>>(connection(), shape, 0, /*zeroed=*/true);
    ASSIGN_OR_RETURN(
        const attached::Answer answer,
        image->remote().Create(agent::Request::kCreateImage, shape.kind, shape.format, shape.size,
                               shape.levels, shape.HasUsage(v1::IMAGE_USAGE_STORAGE),
                               shape.HasUsage(v1::IMAGE_USAGE_SAMPLED)));
    RETURN_IF_ERROR(answer.status(shape.bytes()));
    return image;
  }

  absl::Status EnqueueImageTransfer(Queue& queue, const ImageTransfer& transfer) override {
    return attached::AgentQueue::RecorderOf(queue).Transfer(transfer);
  }

  absl::StatusOr<std::unique_ptr<Codec>> CreateCodec(
      const v1::CodecDescription& description) override {
    return CreateBrowserCodec(connection(), description);
  }

  // Its rules for copies and bindings go by whole buffers.
  bool SuitsSlabs() const override { return false; }

  absl::StatusOr<std::string> CompilerIdentity(v1::KernelFormat /*format*/) override {
    return "wgsl";
  }

  std::string_view UnsupportedReason() const override {
    return "a WebGPU shader reaches only its bind groups";
  }

  absl::StatusOr<Binary> Compile(const v1::ProgramSource& source, OfflineCompiler&) override {
    return wgsl::ApplyDefines(source);
  }

  absl::StatusOr<std::unique_ptr<Program>> Load(const v1::ProgramSource& source,
                                                const Binary& binary) override {
    return LoadWgsl(connection(), source, binary.code);
  }

 private:
  v1::ProgramSource MoverSource() const override { return wgsl::MoverSource(); }
};

void TakeImages(const v1::Device& claimed, v1::Device& device) {
  AddImageFormats(device, [&](v1::ImageFormat format) -> ImageFormatUses {
    const auto info =
        std::ranges::find(claimed.image_formats(), format, &v1::ImageFormatInfo::format);
    if (info == claimed.image_formats().end()) return {};
    return {std::ranges::count(info->usage(), v1::IMAGE_USAGE_STORAGE) > 0,
            std::ranges::count(info->usage(), v1::IMAGE_USAGE_SAMPLED) > 0, /*filterable=*/true};
  });
  const v1::DeviceLimits& in = claimed.limits();
  v1::DeviceLimits& out = *device.mutable_limits();
  out.set_max_image_2d(std::min(in.max_image_2d(), 32768U));
  out.set_max_image_cube(out.max_image_2d());
  out.set_max_image_3d(std::min(in.max_image_3d(), 16384U));
  out.set_max_image_layers(std::min(in.max_image_layers(), 2048U));
}

class BrowserDriver final : public attached::AgentDriver {
 public:
  BrowserDriver(Options& options, bool has_video) : AgentDriver(options), has_video_(has_video) {}

 private:
  void Complete(const v1::Device& claimed, v1::Device& device) const override {
    device.add_kernel_formats(v1::KERNEL_FORMAT_WGSL);
    for (const auto format : {v1::NUMBER_FORMAT_I32, v1::NUMBER_FORMAT_U32, v1::NUMBER_FORMAT_F32})
      device.add_number_formats(format);
    if (std::ranges::count(claimed.number_formats(), v1::NUMBER_FORMAT_F16) > 0)
      device.add_number_formats(v1::NUMBER_FORMAT_F16);
    device.add_features(v1::FEATURE_INDIRECT_LAUNCH);
    if (has_video_) device.add_features(v1::FEATURE_VIDEO);
    TakeImages(claimed, device);
  }

  std::unique_ptr<attached::AgentDevice> MakeDevice(Fd socket, v1::Device info) const override {
    return std::make_unique<BrowserDevice>(std::move(socket), std::move(info));
  }

  const bool has_video_;
};

}  // namespace

std::unique_ptr<Driver> CreateDriver(Options& options) {
  return std::make_unique<BrowserDriver>(options, /*has_video=*/false);
}

std::unique_ptr<Driver> CreateVideoDriver(Options& options) {
  return std::make_unique<BrowserDriver>(options, /*has_video=*/true);
}

}  // namespace acceld::backend::webgpu
