#include "server/core/validation/image_arguments.h"

#include <algorithm>
#include <bit>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/status_macros.h"
#include "server/core/validation/images.h"

namespace acceld::core {
namespace {

bool IsFilterable(const ImageShape& shape, const v1::Device& device) {
  const v1::ImageFormatInfo* info = FindImageFormat(device, shape.format);
  return info != nullptr && info->filterable();
}

absl::Status CannotFilter(uint64_t id, const ImageShape& shape) {
  return InvalidArgument("the sampler is linear, but the device cannot filter ",
                         NameImage(id, shape), "; use the nearest filter or another format");
}

// What the slot takes, if that is not such an image. Otherwise empty.
std::string Mismatch(const ImageShape& shape, const v1::ImageSlot& slot) {
  const bool as_layers = slot.kind() == v1::IMAGE_KIND_ARRAY && shape.is_cube();
  if (slot.kind() != v1::IMAGE_KIND_UNSPECIFIED && slot.kind() != shape.kind && !as_layers)
    return absl::StrCat("the kind ", NameOf(slot.kind()));
  if (slot.format() != v1::IMAGE_FORMAT_UNSPECIFIED && slot.format() != shape.format)
    return absl::StrCat("the format ", NameOf(slot.format()));
  const v1::ImageSlot::Channel seen = TexelOf(shape.format).seen_as();
  if (slot.channel() != v1::ImageSlot::CHANNEL_UNSPECIFIED && slot.channel() != seen)
    return absl::StrCat(NameOf(slot.channel()), " channels, not ", NameOf(seen), " ones");
  return "";
}

// Which image a separate sampler is for is not known, so only a hopeless case is refused.
absl::Status CheckSeparateSamplers(std::span<const ImageUse> uses, const v1::Device& device) {
  const auto is_linear = [](const ImageUse& use) {
    return use.shape == nullptr && use.argument.access.sampler.filters();
  };
  if (std::ranges::none_of(uses, is_linear)) return absl::OkStatus();
  const ImageUse* unfilterable = nullptr;
  for (const ImageUse& use : uses) {
    if (use.argument.access.usage != v1::IMAGE_USAGE_SAMPLED) continue;
    if (IsFilterable(*use.shape, device)) return absl::OkStatus();
    unfilterable = &use;
  }
  if (unfilterable == nullptr) return absl::OkStatus();
  return CannotFilter(static_cast<uint64_t>(unfilterable->argument.image), *unfilterable->shape);
}

}  // namespace

absl::StatusOr<ImageAccess> CheckImageArgument(const v1::ImageArgument& argument,
                                               const ImageShape& shape, const v1::ImageSlot& slot,
                                               std::string_view name, const v1::Device& device) {
  const uint64_t id = argument.image();
  if (const std::string wanted = Mismatch(shape, slot); !wanted.empty())
    return InvalidArgument("it is ", NameImage(id, shape), ", but ", name, " takes ", wanted);
  const bool is_storage = slot.usage() == v1::IMAGE_USAGE_STORAGE;
  ImageAccess access{.usage = is_storage ? v1::IMAGE_USAGE_STORAGE : v1::IMAGE_USAGE_SAMPLED,
                     .kind = slot.kind() != v1::IMAGE_KIND_UNSPECIFIED ? slot.kind() : shape.kind,
                     .level = argument.level()};
  if (!shape.HasUsage(access.usage)) {
    return InvalidArgument(NameImage(id, shape), " lacks the usage ", NameOf(access.usage),
                           ", which ", name, " needs; it has ",
                           JoinNames<v1::ImageUsage>(shape.Describe().usage()));
  }
  RETURN_IF_ERROR(CheckLevel(id, shape, access.level));
  const uint32_t most = is_storage ? 1 : shape.levels - access.level;
  access.levels = argument.has_levels() ? argument.levels() : most;
  if (access.levels < 1 || access.levels > most) {
    return InvalidArgument("it has ", access.levels, " levels of ", NameImage(id, shape), ", but ",
                           name, " takes from 1 to ", most);
  }
  if (!slot.combined()) return access;
  if (!argument.has_sampler())
    return InvalidArgument("it is ", NameImage(id, shape), " alone, but ", name,
                           " needs a sampler");
  ASSIGN_OR_RETURN(access.sampler, CheckSampler(argument.sampler(), device));
  if (access.sampler.filters() && !IsFilterable(shape, device)) return CannotFilter(id, shape);
  if (access.sampler.texel_coordinates != 0 && (access.levels > 1 || shape.is_cube())) {
    return InvalidArgument("texel coordinates are for one level of an image that is no cube, not ",
                           access.levels, " of ", NameImage(id, shape));
  }
  return access;
}

absl::Status CheckImagesTogether(std::span<const ImageUse> uses, const v1::Device& device) {
  // A bit for each level.
  struct Levels {
    uint64_t read = 0;
    uint64_t written = 0;
  };
  absl::flat_hash_map<BufferId, Levels> images;
  for (const auto& [argument, shape, is_written] : uses) {
    if (shape == nullptr) continue;
    Levels& levels = images[argument.image];
    (is_written ? levels.written : levels.read) |= ((uint64_t{1} << argument.access.levels) - 1)
                                                   << argument.access.level;
    if (const uint64_t both = levels.read & levels.written; both != 0) {
      return InvalidArgument("one argument writes level ", std::countr_zero(both), " of ",
                             NameImage(static_cast<uint64_t>(argument.image), *shape),
                             " while another reads it; use two images, or one level for each");
    }
  }
  return CheckSeparateSamplers(uses, device);
}

}  // namespace acceld::core
