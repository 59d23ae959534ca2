#include "backends/opengl/api.h"

#include "absl/status/status.h"
#include "backends/runtime_library.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::opengl {
namespace {

// EGL finds extensions, and OpenGL itself, as if it were a library.
struct EglLookup {
  template <typename Function>
  absl::Status Bind(const char* symbol, Function*& function) const {
    function = reinterpret_cast<Function*>(find(symbol));
    if (function != nullptr) return absl::OkStatus();
    return Unavailable("no EGL driver offers ", symbol, "; install Mesa's, or the GPU vendor's");
  }

  decltype(&::eglGetProcAddress) find = nullptr;
};

}  // namespace

absl::StatusOr<Api> Api::Load() {
  ASSIGN_OR_RETURN(const DynamicLibrary file,
                   OpenRuntime({"libEGL.so.1"}, "install EGL (libglvnd) and an OpenGL driver"));
  EglLookup library;
  RETURN_IF_ERROR(file.Bind("eglGetProcAddress", library.find));
  Api api;
  absl::Status bound;
  ACCELD_OPENGL_FUNCTIONS(ACCELD_BIND)
  RETURN_IF_ERROR(bound);
  return api;
}

}  // namespace acceld::backend::opengl
