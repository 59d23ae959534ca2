#include "backends/opengl/program.h"

#include <cstdint>
#include <utility>
#include <vector>

#include "backends/opengl/dialects.h"
#include "backends/shaders/glsl.h"
#include "backends/shaders/spirv.h"
#include "backends/toolchain/built.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::opengl {

absl::StatusOr<Binary> PrepareGlsl(const v1::ProgramSource& source) {
  ASSIGN_OR_RETURN(const std::string text, shaders::PreprocessGlsl(source));
  auto dialects = Translate(text);
  RETURN_IF_ERROR(WithContext(dialects.status(), source.name()));
  v1::ProgramSource checked;
  checked.set_name(source.name());
  checked.set_code(dialects->vulkan);
  for (const std::string& option : source.options()) {
    if (!option.starts_with("-D")) checked.add_options(option);
  }
  ASSIGN_OR_RETURN(Binary binary, shaders::CompileGlsl(checked));
  ASSIGN_OR_RETURN(shaders::Shader shader, shaders::PrepareShader(checked, binary.code, {}));
  Built built{std::move(shader.reflection.program)};
  if (!built.layout.constants().empty()) {
    return Unsupported(source.name(), " has specialization constants, which OpenGL's GLSL lacks; ",
                       "use defines");
  }
  v1::Kernel& kernel = *built.layout.mutable_kernels(0);
  std::vector<uint32_t> lengths(dialects->places.size());
  for (v1::Binding& binding : *kernel.mutable_bindings()) {
    if (binding.binding() >= lengths.size() || binding.set() != 0)
      return Unsupported(source.name(), " declares its blocks in a way that is not understood");
    ++lengths[binding.binding()];
    const Dialects::Place& place = dialects->places[binding.binding()];
    binding.set_set(place.set);
    binding.set_binding(place.binding);
  }
  ASSIGN_OR_RETURN(Dialects numbered, Translate(text, lengths));
  built.code = std::move(numbered.opengl);
  binary.code = built.Pack();
  return binary;
}

absl::StatusOr<std::unique_ptr<Program>> GlProgram::Load(const Context& gl,
                                                         const v1::ProgramSource& source,
                                                         const Binary& binary) {
  ASSIGN_OR_RETURN(Built built, Built::Unpack(binary.code));
  auto program = std::make_unique<GlProgram>(gl);
  program->mutable_description() = std::move(built.layout);
  absl::Status status;
  gl.OnThisThread([&] { status = program->Link(source.name(), built.code); });
  RETURN_IF_ERROR(status);
  return program;
}

GlProgram::~GlProgram() {
  gl_.OnThisThread([this] { gl_.glDeleteProgram(name_); });
}

absl::Status GlProgram::Link(std::string_view source_name, const std::string& text) {
  const char* start = text.c_str();
  name_ = gl_.glCreateShaderProgramv(GL_COMPUTE_SHADER, 1, &start);
  GLint linked = GL_FALSE;
  gl_.glGetProgramiv(name_, GL_LINK_STATUS, &linked);
  if (linked == GL_TRUE) return gl_.Check("linking");
  std::string log(64 << 10, '\0');
  GLsizei length = 0;
  gl_.glGetProgramInfoLog(name_, static_cast<GLsizei>(log.size()), &length, log.data());
  log.resize(length);
  return CompileFailed(source_name, log);
}

}  // namespace acceld::backend::opengl
