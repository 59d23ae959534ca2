// Textures, their views and samplers. They need OpenGL 4.5.
#pragma once

#include <map>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "backends/backend.h"
#include "backends/images.h"
#include "backends/opengl/context.h"
#include "base/api/images.h"

namespace acceld::backend::opengl {

void DescribeImages(const Context& gl, v1::Device& device);

class GlImage final : public Image {
 public:
  static absl::StatusOr<std::unique_ptr<Image>> Create(const Context& gl, const ImageShape& shape);
  GlImage(const Context& gl, const ImageShape& shape) : Image(shape), gl_(gl) {}
  ~GlImage() override;

  static const GlImage& Of(const Buffer* image) { return *static_cast<const GlImage*>(image); }

  absl::Status Transfer(const ImageTransfer& transfer) const;
  // To that image unit or texture unit, as its usage says.
  void Bind(GLuint unit, ImageAccess access) const;

 private:
  GLuint CreateView(const ImageAccess& access, GLenum format) const;

  const Context& gl_;
  GLuint name_ = 0;
  // All of it as unsigned integers, which no driver converts.
  GLuint raw_ = 0;
  mutable std::map<ImageAccess, GLuint> views_;
};

// There are only a few different ones, and each is kept.
class Samplers {
 public:
  explicit Samplers(const Context& gl) : gl_(gl) {}
  Samplers(const Samplers&) = delete;
  Samplers& operator=(const Samplers&) = delete;
  ~Samplers();

  GLuint For(const SamplerState& state);

 private:
  const Context& gl_;
  std::map<SamplerState, GLuint> made_;
};

}  // namespace acceld::backend::opengl
