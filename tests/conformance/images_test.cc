// What every backend that has images must do with them.
#include "base/api/images.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/image.pb.h"
#include "acceld/v1/program.pb.h"
#include "base/api/extent.h"
#include "base/api/names.h"
#include "base/bytes.h"
#include "server/core/validation/arguments.h"
#include "server/core/validation/images.h"
#include "tests/conformance/fixture.h"
#include "tests/conformance/image_kernels.h"
#include "tests/conformance/target.h"
#include "tests/support/fixtures.h"
#include "tests/support/matchers.h"

namespace acceld::conformance {
namespace {

using Float4 = std::array<float, 4>;

constexpr std::array kImageKinds = {v1::IMAGE_KIND_2D, v1::IMAGE_KIND_3D, v1::IMAGE_KIND_ARRAY,
                                    v1::IMAGE_KIND_CUBE};

v1::Sampler MakeSampler(v1::Sampler::Filter filter, v1::Sampler::Address address = {}) {
  v1::Sampler sampler;
  sampler.set_filter(filter);
  sampler.set_mip_filter(filter);
  sampler.set_address(address);
  return sampler;
}

// Calls `visit` with each texel's position in `box`, in the order of their bytes.
template <typename Visitor>
void ForEachTexel(const ImageBox& box, Visitor visit) {
  for (uint32_t z = box.origin[2]; z < box.origin[2] + box.size[2]; ++z) {
    for (uint32_t y = box.origin[1]; y < box.origin[1] + box.size[1]; ++y) {
      for (uint32_t x = box.origin[0]; x < box.origin[0] + box.size[0]; ++x) visit(x, y, z);
    }
  }
}

class ImageConformance : public Conformance {
 protected:
  struct Picture {
    int number;
    ImageShape shape;
  };

  void SetUp() override {
    Conformance::SetUp();
    if (!IsSkipped() && !Has(v1::FEATURE_IMAGES)) GTEST_SKIP() << "this backend has no images";
  }

  bool Has(v1::Feature feature) const { return core::HasFeature(target_->info(), feature); }
  std::vector<v1::KernelFormat> Languages() const { return ImageLanguagesOf(target_->info()); }

  // Its levels have `bytes`, or else random ones.
  Picture Make(v1::ImageKind kind, v1::ImageFormat format, Extent size, uint32_t levels = 1,
               std::string bytes = {}) {
    if (kind == v1::IMAGE_KIND_2D) size[2] = 1;
    if (kind == v1::IMAGE_KIND_CUBE) size = {size[0], size[0], 6};
    const ImageShape shape = test::Must(
        core::CheckImage(ImageShape{kind, format, size, levels}.Describe(), target_->info()));
    const Picture picture{target_->CreateImage(shape), shape};
    if (bytes.empty()) bytes = test::RandomBytes(shape.bytes(), 1);
    for (uint32_t level = 0; level < levels; ++level)
      Store(picture, shape.Level(level), std::string_view(bytes).substr(shape.LevelOffset(level)));
    return picture;
  }

  // These two go through a buffer of that type, and not from its start.
  Span BytesFor(const Picture& picture, const ImageBox& box, v1::MemoryType type) {
    const uint64_t unit = picture.shape.texel_bytes();
    return {target_->Allocate((box.texels() + 3) * unit, type).buffer, 3 * unit,
            box.texels() * unit};
  }
  void Store(const Picture& picture, const ImageBox& box, std::string_view bytes,
             v1::MemoryType type = kLocal) {
    const Span span = BytesFor(picture, box, type);
    target_->Write(span, bytes.substr(0, span.size));
    target_->Transfer(0, picture.number, box, span, /*to_image=*/true);
  }
  Span Fetch(const Picture& picture, const ImageBox& box, v1::MemoryType type = kLocal) {
    const Span span = BytesFor(picture, box, type);
    target_->Transfer(0, picture.number, box, span, /*to_image=*/false);
    return span;
  }

  // Each texel of its rgba32f levels is (x, y, z, level).
  Picture MakeCoordinates(v1::ImageKind kind, uint32_t levels) {
    const uint32_t depth = kind == v1::IMAGE_KIND_2D ? 1 : kind == v1::IMAGE_KIND_CUBE ? 6 : 4;
    const ImageShape shape{kind, v1::IMAGE_FORMAT_RGBA32F, {8, 8, depth}, levels};
    std::string bytes;
    for (uint32_t level = 0; level < levels; ++level) {
      ForEachTexel(shape.Level(level), [&](float x, float y, float z) {
        bytes += BytesOf(Float4{x, y, z, static_cast<float>(level)});
      });
    }
    return Make(kind, shape.format, shape.size, levels, bytes);
  }

  std::vector<float> Sample(int kernel, const Picture& picture, const v1::Sampler& sampler,
                            const std::vector<Float4>& points, uint32_t level = 0) {
    v1::ImageArgument image;
    image.set_image(picture.number);
    image.set_level(level);
    *image.mutable_sampler() = sampler;
    const Span colours = target_->Allocate(points.size() * sizeof(Float4), kLocal);
    target_->Launch(0, kernel, Narrow({points.size(), 1, 1}), {1, 1, 1},
                    {image, Put(points), colours});
    return Get<float>(colours);
  }

  int LoadSampling(v1::KernelFormat language, v1::ImageKind kind = v1::IMAGE_KIND_2D) {
    return test::Must(target_->Load(SamplingKernel(language, kind)));
  }

  // Filters have weights of 8 bits.
  static auto AreNear(const std::vector<float>& expected, float error = 0.01) {
    return ::testing::Pointwise(::testing::FloatNear(error), expected);
  }
};

TEST_P(ImageConformance, EveryFormatKeepsEveryBit) {
  EXPECT_GE(target_->info().image_formats_size(), 20);
  for (const v1::ImageFormatInfo& info : target_->info().image_formats()) {
    SCOPED_TRACE(NameOf(info.format()));
    const std::string bytes =
        test::RandomBytes(size_t{37} * 19 * TexelOf(info.format()).bytes(), 2);
    const Picture picture = Make(v1::IMAGE_KIND_2D, info.format(), {37, 19}, 1, bytes);
    EXPECT_TRUE(target_->Read(Fetch(picture, picture.shape.Level(0))) == bytes);
  }
}

TEST_P(ImageConformance, ARegionOfAnyLevelMovesAlone) {
  for (const v1::ImageKind kind : kImageKinds) {
    for (const v1::MemoryType type : {kLocal, v1::MEMORY_TYPE_HOST_VISIBLE}) {
      for (const auto& [format, width] :
           {std::pair(v1::IMAGE_FORMAT_R8, 23U), {v1::IMAGE_FORMAT_RGBA16F, 70}}) {
        SCOPED_TRACE(absl::StrCat(NameOf(kind), " ", NameOf(type), " ", NameOf(format)));
        const Picture picture = Make(kind, format, {width, 14, 6}, 3);
        const ImageBox level = picture.shape.Level(1);
        std::string expected = target_->Read(Fetch(picture, level, type));
        const std::string others = target_->Read(Fetch(picture, picture.shape.Level(2)));
        const uint32_t z = level.size[2] > 1 ? 1 : 0;
        const ImageBox box{1, {2, 3, z}, {level.size[0] - 3, 4, z + 1}};
        const uint32_t unit = picture.shape.texel_bytes();
        const std::string bytes = test::RandomBytes(box.texels() * unit, 3);
        Store(picture, box, bytes, type);
        size_t next = 0;
        ForEachTexel(box, [&](size_t column, size_t row, size_t slice) {
          const size_t at = (slice * level.size[1] + row) * level.size[0] + column;
          expected.replace(at * unit, unit, bytes, next++ * unit, unit);
        });
        EXPECT_TRUE(target_->Read(Fetch(picture, box, type)) == bytes);
        EXPECT_TRUE(target_->Read(Fetch(picture, level)) == expected);
        EXPECT_TRUE(target_->Read(Fetch(picture, picture.shape.Level(2))) == others);
      }
    }
  }
}

TEST_P(ImageConformance, AKernelStoresToALevelOfEveryKind) {
  for (const v1::KernelFormat language : Languages()) {
    for (const v1::ImageKind kind : kImageKinds) {
      const v1::ImageFormat format = kind == v1::IMAGE_KIND_3D      ? v1::IMAGE_FORMAT_RGBA32F
                                     : kind == v1::IMAGE_KIND_ARRAY ? v1::IMAGE_FORMAT_RGBA32UI
                                                                    : v1::IMAGE_FORMAT_RGBA8;
      SCOPED_TRACE(absl::StrCat(NameOf(language), " ", NameOf(kind)));
      const Picture picture = Make(kind, format, {10, 6, 4}, 2);
      const ImageBox level = picture.shape.Level(1);
      v1::ImageArgument image;
      image.set_image(picture.number);
      image.set_level(1);
      target_->Launch(0, test::Must(target_->Load(StoringKernel(language, kind, format))),
                      level.size, {1, 1, 1}, {image});
      std::vector<double> expected;
      ForEachTexel(level, [&](double x, double y, double z) {
        expected.insert(expected.end(), {x, y, z, 7});
      });
      const Span bytes = Fetch(picture, level);
      const auto widen = [](const auto& numbers) {
        return std::vector<double>(numbers.begin(), numbers.end());
      };
      EXPECT_EQ(kind == v1::IMAGE_KIND_3D      ? widen(Get<float>(bytes))
                : kind == v1::IMAGE_KIND_ARRAY ? widen(Get<uint32_t>(bytes))
                                               : widen(Get<uint8_t>(bytes)),
                expected);
    }
  }
}

TEST_P(ImageConformance, SamplersFilterAndAddress) {
  const Picture picture = MakeCoordinates(v1::IMAGE_KIND_2D, 1);
  // In texels, these are at (2.75, 5.25), and two texels beyond the right and the top.
  const Float4 inside = {2.75 / 8, 5.25 / 8};
  const Float4 outside = {10.5 / 8, -1.5 / 8};
  for (const v1::KernelFormat language : Languages()) {
    SCOPED_TRACE(NameOf(language));
    const int kernel = LoadSampling(language);
    const auto at = [&](const Float4& point, v1::Sampler::Filter filter,
                        v1::Sampler::Address address) {
      return Sample(kernel, picture, MakeSampler(filter, address), {point});
    };
    constexpr auto kNearest = v1::Sampler::FILTER_NEAREST;
    EXPECT_THAT(at(inside, kNearest, {}), AreNear({2, 5, 0, 0}));
    EXPECT_THAT(at(inside, v1::Sampler::FILTER_LINEAR, {}), AreNear({2.25, 4.75, 0, 0}));
    EXPECT_THAT(at(outside, kNearest, v1::Sampler::ADDRESS_CLAMP), AreNear({7, 0, 0, 0}));
    EXPECT_THAT(at(outside, kNearest, v1::Sampler::ADDRESS_REPEAT), AreNear({2, 6, 0, 0}));
    EXPECT_THAT(at(outside, kNearest, v1::Sampler::ADDRESS_MIRROR), AreNear({5, 1, 0, 0}));
    if (Has(v1::FEATURE_BORDER_ADDRESS)) {
      EXPECT_THAT(at(outside, kNearest, v1::Sampler::ADDRESS_BORDER), AreNear({0, 0, 0, 0}));
    }
    if (!Has(v1::FEATURE_TEXEL_COORDINATES)) continue;
    v1::Sampler in_texels = MakeSampler(v1::Sampler::FILTER_LINEAR);
    in_texels.set_texel_coordinates(true);
    EXPECT_THAT(Sample(kernel, picture, in_texels, {{2.75, 5.25}}), AreNear({2.25, 4.75, 0, 0}));
  }
}

TEST_P(ImageConformance, VolumesBlendTheirSlicesAndLayersStayApart) {
  const v1::Sampler linear = MakeSampler(v1::Sampler::FILTER_LINEAR);
  const Picture volume = MakeCoordinates(v1::IMAGE_KIND_3D, 1);
  const Picture layers = MakeCoordinates(v1::IMAGE_KIND_ARRAY, 1);
  const Picture cube = MakeCoordinates(v1::IMAGE_KIND_CUBE, 1);
  for (const v1::KernelFormat language : Languages()) {
    SCOPED_TRACE(NameOf(language));
    EXPECT_THAT(
        Sample(LoadSampling(language, v1::IMAGE_KIND_3D), volume, linear, {{0.5, 0.25, 0.5}}),
        AreNear({3.5, 1.5, 1.5, 0}));
    EXPECT_THAT(
        Sample(LoadSampling(language, v1::IMAGE_KIND_ARRAY), layers, linear, {{0.5, 0.25, 2}}),
        AreNear({3.5, 1.5, 2, 0}));
    if (SamplingKernel(language, v1::IMAGE_KIND_CUBE).code().empty()) continue;
    // On +x, and on -z.
    EXPECT_THAT(Sample(LoadSampling(language, v1::IMAGE_KIND_CUBE), cube, linear,
                       {{1, 0.5, 0.25}, {0.5, 0, -1}}),
                AreNear({2.5, 1.5, 0, 0, 1.5, 3.5, 5, 0}));
  }
}

TEST_P(ImageConformance, SamplingCountsLevelsFromTheArgumentsFirst) {
  const Picture picture = MakeCoordinates(v1::IMAGE_KIND_2D, 4);
  for (const v1::KernelFormat language : Languages()) {
    SCOPED_TRACE(NameOf(language));
    const int kernel = LoadSampling(language);
    const auto level_at = [&](v1::Sampler::Filter filter, uint32_t first, float detail) {
      return Sample(kernel, picture, MakeSampler(filter), {{0.5, 0.5, 0, detail}}, first)[3];
    };
    EXPECT_EQ(level_at(v1::Sampler::FILTER_NEAREST, 2, 0), 2);
    if (language == v1::KERNEL_FORMAT_OPENCL) continue;  // It has no level of detail.
    EXPECT_EQ(level_at(v1::Sampler::FILTER_NEAREST, 0, 1.25), 1);
    EXPECT_EQ(level_at(v1::Sampler::FILTER_NEAREST, 1, 1), 2);
    EXPECT_EQ(level_at(v1::Sampler::FILTER_NEAREST, 1, 9), 3);
    EXPECT_NEAR(level_at(v1::Sampler::FILTER_LINEAR, 0, 1.5), 1.5, 0.02);
  }
}

TEST_P(ImageConformance, KernelsSeeEachFormatsNumbers) {
  struct Case {
    v1::ImageFormat format;
    std::string_view texel;
    std::vector<float> seen;
  };
  using namespace std::string_view_literals;
  const std::vector<Case> cases = {
      {v1::IMAGE_FORMAT_RGBA8, "\x33\x66\x00\xff"sv, {0.2, 0.4, 0, 1}},
      {v1::IMAGE_FORMAT_BGRA8, "\x33\x66\x00\xff"sv, {0, 0.4, 0.2, 1}},
      {v1::IMAGE_FORMAT_RGBA8_SRGB, "\x80\xff\x00\x33"sv, {0.2159, 1, 0, 0.2}},
      {v1::IMAGE_FORMAT_RGBA8_SNORM, "\x7f\x81\x00\x40"sv, {1, -1, 0, 0.5039}},
      {v1::IMAGE_FORMAT_RGBA16, "\x33\x33\xff\xff\x00\x00\x66\x66"sv, {0.2, 1, 0, 0.4}},
      {v1::IMAGE_FORMAT_RGBA16F, "\x00\x3c\x00\xc1\x00\x00\x00\x38"sv, {1, -2.5, 0, 0.5}},
      {v1::IMAGE_FORMAT_R8, "\x66"sv, {0.4}},
      {v1::IMAGE_FORMAT_RG16F, "\x00\x3c\x00\xc1"sv, {1, -2.5}},
      {v1::IMAGE_FORMAT_R32F, "\x00\x00\x20\xc1"sv, {-10}}};
  const int kernel = LoadSampling(Languages().back());
  for (const auto& [format, texel, seen] : cases) {
    if (core::FindImageFormat(target_->info(), format) == nullptr) continue;
    const Picture picture = Make(v1::IMAGE_KIND_2D, format, {1, 1}, 1, std::string(texel));
    std::vector<float> colour = Sample(kernel, picture, {}, {{0.5, 0.5}});
    colour.resize(seen.size());
    EXPECT_THAT(colour, AreNear(seen, 0.002)) << NameOf(format);
  }
}

TEST_P(ImageConformance, AGraphStoresAndAnotherQueueReads) {
  const Picture picture = Make(v1::IMAGE_KIND_2D, v1::IMAGE_FORMAT_RGBA8, {2, 1});
  const int kernel = test::Must(
      target_->Load(StoringKernel(Languages().back(), picture.shape.kind, picture.shape.format)));
  v1::ImageArgument image;
  image.set_image(picture.number);
  const int other = target_->CreateQueue();
  target_->Finish(0);
  target_->Record();
  target_->Launch(other, kernel, {2, 1, 1}, {1, 1, 1}, {image});
  target_->Replay(other);
  target_->Follow(0, other);
  EXPECT_THAT(Get<uint8_t>(Fetch(picture, picture.shape.Level(0))),
              ::testing::ElementsAre(0, 0, 0, 7, 1, 0, 0, 7));
}

INSTANTIATE_TEST_SUITE_P(, ImageConformance, ::testing::ValuesIn(AllRoutes()), RouteName);

}  // namespace
}  // namespace acceld::conformance
