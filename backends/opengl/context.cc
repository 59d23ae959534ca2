#include "backends/opengl/context.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"

namespace acceld::backend::opengl {

absl::StatusOr<std::unique_ptr<Context>> Context::Create(const Api& api, EGLDeviceEXT device) {
  // It is never terminated: every context on the device has this same display.
  EGLDisplay display = api.eglGetPlatformDisplayEXT(EGL_PLATFORM_DEVICE_EXT, device, nullptr);
  if (api.eglInitialize(display, nullptr, nullptr) != EGL_TRUE ||
      api.eglBindAPI(EGL_OPENGL_API) != EGL_TRUE) {
    return Unavailable("EGL cannot open it (error 0x", absl::Hex(api.eglGetError()), ")");
  }
  auto context = std::make_unique<Context>(api, display);
  context->main_ = context->CreateOne(EGL_NO_CONTEXT);
  if (context->main_ != EGL_NO_CONTEXT) context->loader_ = context->CreateOne(context->main_);
  if (context->loader_ == EGL_NO_CONTEXT ||
      api.eglMakeCurrent(display, EGL_NO_SURFACE, EGL_NO_SURFACE, context->main_) != EGL_TRUE) {
    return Unavailable("its driver is too old: it lacks robust OpenGL 4.3 without a window");
  }
  if (!context->HasExtension("GL_ARB_buffer_storage"))
    return Unavailable("its driver is too old: it lacks GL_ARB_buffer_storage");
  return context;
}

EGLContext Context::CreateOne(EGLContext partner) const {
  constexpr auto kAttributes =
      std::to_array<EGLint>({EGL_CONTEXT_MAJOR_VERSION, 4, EGL_CONTEXT_MINOR_VERSION, 3,  //
                             EGL_CONTEXT_FLAGS_KHR, EGL_CONTEXT_OPENGL_ROBUST_ACCESS_BIT_KHR,
                             EGL_CONTEXT_OPENGL_RESET_NOTIFICATION_STRATEGY_KHR,
                             EGL_LOSE_CONTEXT_ON_RESET_KHR, EGL_NONE});
  return eglCreateContext(display_, EGL_NO_CONFIG_KHR, partner, kAttributes.data());
}

Context::~Context() {
  eglMakeCurrent(display_, EGL_NO_SURFACE, EGL_NO_SURFACE, EGL_NO_CONTEXT);
  for (EGLContext context : {loader_, main_}) {
    if (context != EGL_NO_CONTEXT) eglDestroyContext(display_, context);
  }
}

void Context::OnThisThread(absl::FunctionRef<void()> use) const {
  eglBindAPI(EGL_OPENGL_API);
  if (eglGetCurrentContext() == main_) return use();
  eglMakeCurrent(display_, EGL_NO_SURFACE, EGL_NO_SURFACE, loader_);
  use();
  glFinish();
  eglMakeCurrent(display_, EGL_NO_SURFACE, EGL_NO_SURFACE, EGL_NO_CONTEXT);
}

uint64_t Context::Integer(GLenum name) const {
  GLint64 value = 0;
  glGetInteger64v(name, &value);
  return value;
}

std::string Context::Text(GLenum name) const {
  const auto* text = reinterpret_cast<const char*>(glGetString(name));
  return text != nullptr ? text : "";
}

bool Context::HasExtension(std::string_view name) const {
  for (GLuint i = Integer(GL_NUM_EXTENSIONS); i-- > 0;) {
    if (reinterpret_cast<const char*>(glGetStringi(GL_EXTENSIONS, i)) == name) return true;
  }
  return false;
}

absl::Status Context::Check(std::string_view doing) const {
  const GLenum error = glGetError();
  if (error == GL_NO_ERROR) return absl::OkStatus();
  if (error == GL_CONTEXT_LOST || glGetGraphicsResetStatus() != GL_NO_ERROR)
    return DeviceLost(doing, ": the driver has reset the device");
  if (error == GL_OUT_OF_MEMORY)
    return MakeError(v1::ERROR_REASON_OUT_OF_MEMORY, absl::StrCat(doing, ": out of memory"));
  return Internal(doing, ": OpenGL error 0x", absl::Hex(error));
}

}  // namespace acceld::backend::opengl
