// Compiles and loads a GLSL compute shader.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"
#include "backends/opengl/context.h"

namespace acceld::backend::opengl {

// Checks it, and finds its layout. The driver compiles it only when it is loaded.
absl::StatusOr<Binary> PrepareGlsl(const v1::ProgramSource& source);

class GlProgram final : public Program {
 public:
  static absl::StatusOr<std::unique_ptr<Program>> Load(const Context& gl,
                                                       const v1::ProgramSource& source,
                                                       const Binary& binary);
  explicit GlProgram(const Context& gl) : gl_(gl) {}
  ~GlProgram() override;

  GLuint name() const { return name_; }

 private:
  absl::Status Link(std::string_view source_name, const std::string& text);

  const Context& gl_;
  GLuint name_ = 0;
};

}  // namespace acceld::backend::opengl
