// Slang's numbers and textures in the API's terms. Belongs to the compiler's thread.
#pragma once

#include <slang.h>

#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/image.pb.h"
#include "server/compiler/slang/api.h"

namespace acceld::compile::slang {

v1::NumberFormat FormatOf(SlangScalarType type);

struct Texture {
  v1::ImageSlot slot;
  bool read_only = false;
  // The format whose texels are exactly its elements, if there is one.
  v1::ImageFormat plain_format = v1::IMAGE_FORMAT_UNSPECIFIED;
  // Of one number of an element.
  v1::NumberFormat number = v1::NUMBER_FORMAT_UNSPECIFIED;
};

// Of a resource that is no buffer, and the format in its attribute. An error goes on from "it is".
absl::StatusOr<Texture> TextureOf(const Api& api, SlangReflectionType* type,
                                  SlangImageFormat format);

}  // namespace acceld::compile::slang
