#include "tests/bench/pictures.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <random>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "acceld/v1/program.pb.h"
#include "base/api/errors.h"
#include "base/status_macros.h"
#include "tests/bench/target.h"

namespace acceld::bench {
namespace {

constexpr uint32_t kPictureWidth = 3840;
constexpr uint32_t kPictureHeight = 2160;
constexpr size_t kTexelBytes = 4;

// Each channel becomes the greatest of its 3 x 3 neighbours, which is exact on every device.
constexpr std::string_view kDilate = R"(#version 450
layout(local_size_x = 8, local_size_y = 8) in;
layout(binding = 0, rgba8) uniform readonly image2D picture;
layout(binding = 1, rgba8) uniform writeonly image2D result;
void main() {
  ivec2 at = ivec2(gl_GlobalInvocationID.xy);
  vec4 most = vec4(0);
  for (int i = 0; i < 9; ++i) {
    ivec2 next = clamp(at + ivec2(i % 3, i / 3) - 1, ivec2(0), imageSize(picture) - 1);
    most = max(most, imageLoad(picture, next));
  }
  imageStore(result, at, most);
})";

struct Scene {
  static absl::StatusOr<Scene> Open(const Setup& setup) {
    if (setup.device.backend() != v1::BACKEND_KIND_VULKAN)
      return MakeError(v1::ERROR_REASON_NO_DEVICE, "it needs Vulkan");
    constexpr uint64_t kSide = PictureTarget::kGroupSide;
    const uint64_t rows = setup.transfer_bytes / (kPictureWidth * kTexelBytes) / kSide * kSide;
    Scene scene{.height = static_cast<int>(std::clamp<uint64_t>(rows, kSide, kPictureHeight))};
    ASSIGN_OR_RETURN(scene.owner, OpenTarget(setup, /*local=*/true));
    scene.target = dynamic_cast<PictureTarget*>(scene.owner.get());
    v1::ProgramSource filter;
    filter.set_format(v1::KERNEL_FORMAT_GLSL);
    filter.set_name("dilate.comp");
    filter.set_code(kDilate);
    RETURN_IF_ERROR(scene.target->MakePictures(kPictureWidth, scene.height, filter));
    scene.texels.resize(kPictureWidth * kTexelBytes * scene.height);
    std::ranges::generate(scene.texels, std::minstd_rand(std::random_device{}()));
    return scene;
  }

  // The second image must be the filtered `texels`.
  absl::Status Check() const {
    std::vector<char> result(texels.size());
    RETURN_IF_ERROR(target->DownloadPicture(result));
    for (size_t at = 0; at < result.size(); ++at) {
      const auto texel = static_cast<int>(at / kTexelBytes);
      uint8_t most = 0;
      for (int i = 0; i < 9; ++i) {
        const size_t x =
            std::clamp<int>(texel % int{kPictureWidth} + i % 3 - 1, 0, kPictureWidth - 1);
        const size_t y = std::clamp(texel / int{kPictureWidth} + i / 3 - 1, 0, height - 1);
        most = std::max<uint8_t>(most,
                                 texels[(y * kPictureWidth + x) * kTexelBytes + at % kTexelBytes]);
      }
      if (static_cast<uint8_t>(result[at]) != most) return Internal("texel ", texel, " is wrong");
    }
    return absl::OkStatus();
  }

  std::unique_ptr<BenchmarkTarget> owner;
  PictureTarget* target = nullptr;
  int height = 0;
  std::vector<char> texels;
};

}  // namespace

absl::StatusOr<Samples> ImageFilter(const Setup& setup) {
  const int count = setup.device.type() == v1::DEVICE_TYPE_SOFTWARE ? 1 : 100;
  ASSIGN_OR_RETURN(const Scene scene, Scene::Open(setup));
  RETURN_IF_ERROR(scene.target->UploadPicture(scene.texels));
  ASSIGN_OR_RETURN(Samples seconds, Repeat(setup, [&] { return scene.target->Filter(count); }));
  RETURN_IF_ERROR(scene.Check());
  return Times(std::move(seconds), 1e6 / count);
}

absl::StatusOr<Samples> ImageUpload(const Setup& setup) {
  ASSIGN_OR_RETURN(const Scene scene, Scene::Open(setup));
  ASSIGN_OR_RETURN(Samples seconds,
                   Repeat(setup, [&] { return scene.target->UploadPicture(scene.texels); }));
  RETURN_IF_ERROR(scene.target->Filter(1));
  RETURN_IF_ERROR(scene.Check());
  return PerSecond(std::move(seconds), static_cast<double>(scene.texels.size()) / 1e9);
}

}  // namespace acceld::bench
