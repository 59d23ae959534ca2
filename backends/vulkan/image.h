// Images, their views and samplers. An image stays in the general layout, which suits every use.
#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "backends/images.h"
#include "backends/vulkan/context.h"
#include "base/api/images.h"

namespace acceld::backend::vulkan {

VkImageCreateInfo ImageInfoOf(const ImageShape& shape);

class VulkanImage final : public Image {
 public:
  // With other programs. An imported image comes with its layout.
  enum class Sharing : uint8_t { kNone, kExported, kImported };

  // `destroy` releases the handle and its memory, when it is called or destroyed.
  VulkanImage(const Context& context, const ImageShape& shape, uint64_t footprint, VkImage handle,
              absl::AnyInvocable<void()> destroy, Sharing sharing = Sharing::kNone)
      : Image(shape, footprint),
        context_(context),
        handle_(handle),
        destroy_(std::move(destroy)),
        is_shared_(sharing != Sharing::kNone),
        has_layout_(sharing == Sharing::kImported) {}
  ~VulkanImage() override;

  static const VulkanImage& Of(const Buffer* image) {
    return *static_cast<const VulkanImage*>(image);
  }

  VkImage handle() const { return handle_; }
  bool is_shared() const { return is_shared_; }
  // It lasts as long as the image.
  absl::StatusOr<VkImageView> View(ImageAccess access) const;
  // True only for the first caller, who must give it its layout.
  bool TakeFirstUse() const { return !std::exchange(has_layout_, true); }

 private:
  const Context& context_;
  VkImage handle_;
  absl::AnyInvocable<void()> destroy_;
  mutable std::map<ImageAccess, Owned<VkImageView>> views_;
  const bool is_shared_;
  mutable bool has_layout_;
};

// There are only a few different ones, and each is kept.
class Samplers {
 public:
  explicit Samplers(const Context& context) : context_(context) {}

  absl::StatusOr<VkSampler> For(const ImageView& view);

 private:
  const Context& context_;
  // With whether the border is of integers.
  std::map<std::pair<SamplerState, bool>, Owned<VkSampler>> made_;
};

}  // namespace acceld::backend::vulkan
