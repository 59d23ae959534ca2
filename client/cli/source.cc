#include "client/cli/source.h"

#include <array>
#include <cstddef>
#include <filesystem>
#include <iostream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "acceld/v1/device.pb.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/os/file.h"
#include "base/os/output_file.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::cli {
namespace {

absl::StatusOr<v1::KernelFormat> FormatOf(const SourceOptions& options) {
  // Other endings are the format's own name.
  static constexpr auto kEndings = std::to_array<std::pair<std::string_view, v1::KernelFormat>>({
      {"cu", v1::KERNEL_FORMAT_CUDA},
      {"comp", v1::KERNEL_FORMAT_GLSL},
      {"spv", v1::KERNEL_FORMAT_SPIRV},
      {"cl", v1::KERNEL_FORMAT_OPENCL},
      {"mlir", v1::KERNEL_FORMAT_STABLEHLO},
  });
  if (!options.format.empty()) {
    if (const auto format = ParseName<v1::KernelFormat>(options.format)) return *format;
    return InvalidArgument("there is no format \"", options.format,
                           "\"; `accelctl devices` lists those in use");
  }
  const std::string ending = absl::AsciiStrToLower(
      absl::StripPrefix(std::filesystem::path(options.file).extension().native(), "."));
  for (const auto& [known, format] : kEndings) {
    if (ending == known) return format;
  }
  if (const auto format = ParseName<v1::KernelFormat>(ending)) return *format;
  return InvalidArgument("cannot tell the format of ", options.file,
                         " from its ending; give --format");
}

void AddPairs(const std::vector<std::string>& pairs,
              google::protobuf::Map<std::string, std::string>& map) {
  for (const std::string& pair : pairs) {
    const size_t equals = pair.find('=');
    map[pair.substr(0, equals)] = equals == std::string::npos ? "1" : pair.substr(equals + 1);
  }
}

// A header goes by its path from the source's folder, or else by its file name.
absl::Status AddHeader(const std::string& flag, const std::filesystem::path& program,
                       v1::ProgramSource& source) {
  const size_t equals = flag.find('=');
  const std::filesystem::path path = flag.substr(equals + 1);
  std::string name = std::filesystem::absolute(path).lexically_normal().lexically_relative(
      std::filesystem::absolute(program).lexically_normal().parent_path());
  if (name.starts_with("../")) name = path.filename();
  if (equals != std::string::npos) name = flag.substr(0, equals);
  ASSIGN_OR_RETURN((*source.mutable_headers())[PrintableLine(name, kKiB)], ReadFile(path));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::ProgramSource> ReadSource(const SourceOptions& options) {
  v1::ProgramSource source;
  ASSIGN_OR_RETURN(const v1::KernelFormat format, FormatOf(options));
  source.set_format(format);
  ASSIGN_OR_RETURN(*source.mutable_code(), ReadFile(options.file));
  source.set_name(PrintableLine(std::filesystem::path(options.file).filename().native(), 200));
  source.mutable_options()->Assign(options.options.begin(), options.options.end());
  AddPairs(options.defines, *source.mutable_defines());
  AddPairs(options.constants, *source.mutable_constants());
  for (const std::string& header : options.headers)
    RETURN_IF_ERROR(AddHeader(header, options.file, source));
  if ((format == v1::KERNEL_FORMAT_CUDA || format == v1::KERNEL_FORMAT_HIP) &&
      options.entry.ends_with('>')) {
    source.add_instantiations(options.entry);
  }
  if (options.target.empty()) return source;
  const auto target = ParseName<v1::KernelFormat>(options.target);
  if (!target) return InvalidArgument("there is no target \"", options.target, "\"");
  source.set_target(*target);
  return source;
}

absl::StatusOr<Device> OpenDeviceFor(const Client& client, std::string_view command,
                                     const std::string& device, const v1::ProgramSource& source) {
  SessionOptions needs{.name = absl::StrCat("accelctl ", command, " ", source.name()),
                       .device = device};
  needs.requirements.add_kernel_formats(source.format());
  ASSIGN_OR_RETURN(const Session session, client.OpenSession(needs));
  return session.OpenDevice();
}

absl::Status Compile(const Client& client, const SourceOptions& options,
                     const std::string& output) {
  v1::CompileRequest request;
  ASSIGN_OR_RETURN(*request.mutable_source(), ReadSource(options));
  request.set_kernel(options.entry);
  ASSIGN_OR_RETURN(const v1::CompileResponse response, client.Compile(request));
  std::cerr << response.log();
  if (!output.empty()) return ReplaceFile(output, response.code());
  std::cout << response.code() << std::flush;
  return absl::OkStatus();
}

absl::Status Validate(const Client& client, const SourceOptions& options) {
  ASSIGN_OR_RETURN(const v1::ProgramSource source, ReadSource(options));
  ASSIGN_OR_RETURN(const Device device, OpenDeviceFor(client, "validate", options.device, source));
  RETURN_IF_ERROR(device.Validate(source));
  std::cout << device.info().name() << " takes " << source.name() << '\n';
  return absl::OkStatus();
}

}  // namespace acceld::cli
