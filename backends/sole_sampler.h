// For an API in which every sampled image has a sampler of its own, and a kernel that declares the
// two apart. Thread-safe.
#pragma once

#include <algorithm>

#include "absl/status/statusor.h"
#include "acceld/v1/image.pb.h"
#include "backends/backend.h"
#include "base/api/errors.h"
#include "base/api/images.h"

namespace acceld::backend {

// The view's own, or else the launch's one sampler, without a filter for an image of integers.
inline absl::StatusOr<SamplerState> SamplerFor(const ImageView& view, const Dispatch& dispatch) {
  if (view.access.sampler != SamplerState{}) return view.access.sampler;
  SamplerState sole;
  for (const auto& [image, access] : dispatch.images) {
    if (image != nullptr || access.sampler == SamplerState{}) continue;
    if (sole != SamplerState{} && sole != access.sampler) {
      return Unsupported(
          "the launch's separate samplers differ, and this backend cannot tell which ",
          "is for which image; combine each with its image");
    }
    sole = access.sampler;
  }
  sole.address = std::max(sole.address, v1::Sampler::ADDRESS_CLAMP);
  if (TexelOf(view.image->properties().image->format).seen_as() != v1::ImageSlot::CHANNEL_FLOAT)
    sole.linear = sole.linear_mips = 0;
  return sole;
}

}  // namespace acceld::backend
