// A buffer object. Those of the host's types stay mapped.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "backends/backend.h"
#include "backends/opengl/context.h"

namespace acceld::backend::opengl {

class GlBuffer final : public Buffer {
 public:
  static absl::StatusOr<std::unique_ptr<Buffer>> Create(const Context& gl, uint64_t size,
                                                        v1::MemoryType type);
  GlBuffer(const Context& gl, GLuint name, const Properties& properties)
      : Buffer(properties), gl_(gl), name_(name) {}
  ~GlBuffer() override { gl_.glDeleteBuffers(1, &name_); }

  static GLuint Of(const Buffer* buffer) { return static_cast<const GlBuffer*>(buffer)->name_; }

 private:
  const Context& gl_;
  const GLuint name_;
};

}  // namespace acceld::backend::opengl
