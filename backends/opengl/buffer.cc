#include "backends/opengl/buffer.h"

#include "absl/status/status.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::opengl {

absl::StatusOr<std::unique_ptr<Buffer>> GlBuffer::Create(const Context& gl, uint64_t size,
                                                         v1::MemoryType type) {
  constexpr GLbitfield kMapped =
      GL_MAP_READ_BIT | GL_MAP_WRITE_BIT | GL_MAP_PERSISTENT_BIT | GL_MAP_COHERENT_BIT;
  const bool local = type == v1::MEMORY_TYPE_DEVICE_LOCAL;
  const auto bytes = static_cast<GLsizeiptr>(size);
  GLuint name = 0;
  gl.glGenBuffers(1, &name);
  gl.glBindBuffer(GL_COPY_WRITE_BUFFER, name);
  gl.glBufferStorage(GL_COPY_WRITE_BUFFER, bytes, nullptr,
                     local ? GL_DYNAMIC_STORAGE_BIT : kMapped | GL_CLIENT_STORAGE_BIT);
  absl::Status status = gl.Check("glBufferStorage");
  Properties properties{.size = size};
  if (status.ok() && !local) {
    properties.host =
        static_cast<char*>(gl.glMapBufferRange(GL_COPY_WRITE_BUFFER, 0, bytes, kMapped));
    status = gl.Check("glMapBufferRange");
  }
  auto buffer = std::make_unique<GlBuffer>(gl, name, properties);
  if (absl::IsResourceExhausted(status)) return DriverOutOfMemory(size, 0);
  RETURN_IF_ERROR(status);
  return buffer;
}

}  // namespace acceld::backend::opengl
