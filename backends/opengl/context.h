// A device's two OpenGL contexts, which share their objects. One is current on the thread that
// creates this, and does all work. The other lets a second thread load programs.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/opengl/api.h"

namespace acceld::backend::opengl {

class Context : public Api {
 public:
  // The error says why the device is of no use.
  static absl::StatusOr<std::unique_ptr<Context>> Create(const Api& api, EGLDeviceEXT device);
  Context(const Api& api, EGLDisplay display) : Api(api), display_(display) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  EGLDisplay display() const { return display_; }
  // Either thread. What `use` has made can afterwards be used on both.
  void OnThisThread(absl::FunctionRef<void()> use) const;

  // These need a current context.
  uint64_t Integer(GLenum name) const;
  std::string Text(GLenum name) const;
  bool HasExtension(std::string_view name) const;
  // For errors since the last call. `doing` begins the message.
  absl::Status Check(std::string_view doing) const;

 private:
  EGLContext CreateOne(EGLContext partner) const;

  EGLDisplay display_;
  EGLContext main_ = EGL_NO_CONTEXT;
  EGLContext loader_ = EGL_NO_CONTEXT;
};

}  // namespace acceld::backend::opengl
