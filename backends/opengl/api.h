// EGL and OpenGL, opened at run time. Thread-safe.
#pragma once

#define EGL_NO_X11
#define EGL_EGLEXT_PROTOTYPES
#define GL_GLEXT_PROTOTYPES
// clang-format off
#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GL/gl.h>
// clang-format on

#include "absl/status/statusor.h"
#include "base/os/dynamic_library.h"

namespace acceld::backend::opengl {

#define ACCELD_OPENGL_FUNCTIONS(X) \
  X(eglBindAPI)                    \
  X(eglClientWaitSyncKHR)          \
  X(eglCreateContext)              \
  X(eglCreateSyncKHR)              \
  X(eglDestroyContext)             \
  X(eglDestroySyncKHR)             \
  X(eglGetCurrentContext)          \
  X(eglGetError)                   \
  X(eglGetPlatformDisplayEXT)      \
  X(eglInitialize)                 \
  X(eglMakeCurrent)                \
  X(eglQueryDeviceStringEXT)       \
  X(eglQueryDevicesEXT)            \
  X(glBindBuffer)                  \
  X(glBindBufferRange)             \
  X(glBindImageTexture)            \
  X(glBindSampler)                 \
  X(glBindTextureUnit)             \
  X(glBufferStorage)               \
  X(glBufferSubData)               \
  X(glClearBufferSubData)          \
  X(glCopyBufferSubData)           \
  X(glCreateSamplers)              \
  X(glCreateShaderProgramv)        \
  X(glCreateTextures)              \
  X(glDeleteBuffers)               \
  X(glDeleteProgram)               \
  X(glDeleteQueries)               \
  X(glDeleteSamplers)              \
  X(glDeleteTextures)              \
  X(glDispatchCompute)             \
  X(glDispatchComputeIndirect)     \
  X(glEnable)                      \
  X(glFinish)                      \
  X(glFlush)                       \
  X(glGenBuffers)                  \
  X(glGenQueries)                  \
  X(glGenTextures)                 \
  X(glGetError)                    \
  X(glGetGraphicsResetStatus)      \
  X(glGetInteger64v)               \
  X(glGetIntegeri_v)               \
  X(glGetProgramInfoLog)           \
  X(glGetProgramiv)                \
  X(glGetQueryObjecti64v)          \
  X(glGetString)                   \
  X(glGetStringi)                  \
  X(glGetTextureSubImage)          \
  X(glGetUnsignedBytei_vEXT)       \
  X(glMapBufferRange)              \
  X(glMemoryBarrier)               \
  X(glPixelStorei)                 \
  X(glQueryCounter)                \
  X(glSamplerParameteri)           \
  X(glTextureStorage2D)            \
  X(glTextureStorage3D)            \
  X(glTextureSubImage2D)           \
  X(glTextureSubImage3D)           \
  X(glTextureView)                 \
  X(glUseProgram)

struct Api {
  static absl::StatusOr<Api> Load();

  ACCELD_OPENGL_FUNCTIONS(ACCELD_DECLARE)
};

}  // namespace acceld::backend::opengl
