#include "backends/opengl/queue.h"

#include <cstddef>
#include <deque>
#include <variant>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/program.pb.h"
#include "backends/images.h"
#include "backends/marker_queue.h"
#include "backends/opengl/buffer.h"
#include "backends/opengl/image.h"
#include "backends/opengl/program.h"
#include "backends/sole_sampler.h"
#include "base/api/errors.h"
#include "base/api/images.h"
#include "base/status_macros.h"

namespace acceld::backend::opengl {
namespace {

GLintptr Signed(uint64_t bytes) { return static_cast<GLintptr>(bytes); }

class GlQueue final : public MarkerQueue {
 public:
  GlQueue(const Context& gl, const Buffer& parameters, const Buffer& placeholder,
          Samplers& samplers)
      : gl_(gl), parameters_(parameters), placeholder_(placeholder), samplers_(samplers) {}

  ~GlQueue() override {
    for (const GLuint query : timestamps_) gl_.glDeleteQueries(1, &query);
  }

  absl::Status Enqueue(const Command& command) override {
    RETURN_IF_ERROR(std::visit([this](const auto& kind) { return Run(kind); }, command));
    return gl_.Check("the command");
  }

  absl::Status EnqueueTimestamp() override {
    gl_.glGenQueries(1, &timestamps_.emplace_back());
    gl_.glQueryCounter(timestamps_.back(), GL_TIMESTAMP);
    return gl_.Check("glQueryCounter");
  }

  absl::StatusOr<int64_t> TakeTimestamp() override {
    GLint64 nanos = 0;
    gl_.glGetQueryObjecti64v(timestamps_.front(), GL_QUERY_RESULT, &nanos);
    gl_.glDeleteQueries(1, &timestamps_.front());
    timestamps_.pop_front();
    RETURN_IF_ERROR(gl_.Check("glGetQueryObjecti64v"));
    return nanos;
  }

 private:
  // EGL's fences, unlike OpenGL's, can be asked by a thread that has no context.
  absl::StatusOr<Marker> Mark() override {
    EGLSyncKHR fence = gl_.eglCreateSyncKHR(gl_.display(), EGL_SYNC_FENCE_KHR, nullptr);
    gl_.glFlush();
    if (fence == EGL_NO_SYNC_KHR || gl_.glGetGraphicsResetStatus() != GL_NO_ERROR)
      return DeviceLost("the driver has reset the device");
    return Marker(fence,
                  [&gl = gl_](EGLSyncKHR done) { gl.eglDestroySyncKHR(gl.display(), done); });
  }

  absl::StatusOr<bool> HasPassed(void* marker) override {
    const EGLint state = gl_.eglClientWaitSyncKHR(gl_.display(), marker, 0, 0);
    if (state == EGL_FALSE) return Internal("EGL error 0x", absl::Hex(gl_.eglGetError()));
    return state == EGL_CONDITION_SATISFIED_KHR;
  }

  absl::Status HoldFor(void*) override { return absl::OkStatus(); }

  absl::Status Run(const Copy& copy) const {
    gl_.glBindBuffer(GL_COPY_READ_BUFFER, GlBuffer::Of(copy.source.buffer));
    gl_.glBindBuffer(GL_COPY_WRITE_BUFFER, GlBuffer::Of(copy.target));
    gl_.glCopyBufferSubData(GL_COPY_READ_BUFFER, GL_COPY_WRITE_BUFFER, Signed(copy.source.offset),
                            Signed(copy.target_offset), Signed(copy.source.size));
    return absl::OkStatus();
  }

  absl::Status Run(const StridedCopy& copy) const {
    return CopyByRows(copy, [this](const Copy& row) { return Run(row); });
  }

  absl::Status Run(const Fill& fill) const {
    gl_.glBindBuffer(GL_COPY_WRITE_BUFFER, GlBuffer::Of(fill.range.buffer));
    gl_.glClearBufferSubData(GL_COPY_WRITE_BUFFER, GL_R32UI, Signed(fill.range.offset),
                             Signed(fill.range.size), GL_RED_INTEGER, GL_UNSIGNED_INT,
                             &fill.pattern);
    return absl::OkStatus();
  }

  void Bind(GLenum kind, GLuint slot, Range range) const {
    if (range.size == 0) range = {&placeholder_, 0, sizeof(uint32_t)};
    gl_.glBindBufferRange(kind, slot, GlBuffer::Of(range.buffer), Signed(range.offset),
                          Signed(range.size));
  }

  absl::Status Run(const Dispatch& dispatch) const {
    gl_.glUseProgram(static_cast<const GlProgram*>(dispatch.program)->name());
    GLuint storages = 0;
    GLuint uniforms = 0;
    GLuint images = 0;
    GLuint textures = 0;
    for (size_t i = 0; i < dispatch.bindings.size(); ++i) {
      const v1::Binding& binding = dispatch.layout().bindings(static_cast<int>(i));
      if (binding.type() == v1::Binding::TYPE_UNIFORM) {
        Bind(GL_UNIFORM_BUFFER, uniforms++, dispatch.bindings[i]);
      } else if (IsBuffer(binding)) {
        Bind(GL_SHADER_STORAGE_BUFFER, storages++, dispatch.bindings[i]);
      } else if (const ImageView& view = dispatch.images[i]; IsStorageImage(binding)) {
        GlImage::Of(view.image).Bind(images++, view.access);
      } else if (view.image != nullptr) {
        ASSIGN_OR_RETURN(const SamplerState sampler, SamplerFor(view, dispatch));
        gl_.glBindSampler(textures, samplers_.For(sampler));
        GlImage::Of(view.image).Bind(textures++, view.access);
      }
    }
    if (!dispatch.parameters.empty()) {
      Bind(GL_SHADER_STORAGE_BUFFER, storages, {&parameters_, 0, kParameterBytes});
      gl_.glBufferSubData(GL_SHADER_STORAGE_BUFFER, 0, Signed(dispatch.parameters.size()),
                          dispatch.parameters.data());
    }
    // With a binding that has failed, the shader would get the last launch's buffer.
    RETURN_IF_ERROR(gl_.Check("binding the arguments"));
    if (dispatch.indirect_grid.buffer != nullptr) {
      gl_.glBindBuffer(GL_DISPATCH_INDIRECT_BUFFER, GlBuffer::Of(dispatch.indirect_grid.buffer));
      gl_.glDispatchComputeIndirect(Signed(dispatch.indirect_grid.offset));
    } else {
      gl_.glDispatchCompute(dispatch.grid[0], dispatch.grid[1], dispatch.grid[2]);
    }
    gl_.glMemoryBarrier(GL_ALL_BARRIER_BITS);
    return absl::OkStatus();
  }

  const Context& gl_;
  const Buffer& parameters_;
  const Buffer& placeholder_;
  Samplers& samplers_;
  std::deque<GLuint> timestamps_;
};

}  // namespace

std::unique_ptr<Queue> CreateGlQueue(const Context& gl, const Buffer& parameters,
                                     const Buffer& placeholder, Samplers& samplers) {
  return std::make_unique<GlQueue>(gl, parameters, placeholder, samplers);
}

}  // namespace acceld::backend::opengl
