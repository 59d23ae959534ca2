// Checks a launch's images against what its kernel declares, and against each other. Thread-safe.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/image.pb.h"
#include "base/api/images.h"
#include "server/protocol/wire.h"

namespace acceld::core {

// Checks that an id is that of an image on the launch's device.
using ImageResolver = absl::FunctionRef<absl::StatusOr<const ImageShape*>(uint64_t)>;

struct ImageUse {
  wire::ImageArgument argument;
  // Null for a sampler alone.
  const ImageShape* shape = nullptr;
  bool is_written = false;
};

// `slot` has a usage, and `name` is its name. Only a combined slot gets the argument's sampler.
absl::StatusOr<ImageAccess> CheckImageArgument(const v1::ImageArgument& argument,
                                               const ImageShape& shape, const v1::ImageSlot& slot,
                                               std::string_view name, const v1::Device& device);
absl::Status CheckImagesTogether(std::span<const ImageUse> uses, const v1::Device& device);

}  // namespace acceld::core
