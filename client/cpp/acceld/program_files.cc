// This follows every include, whatever condition it is under, so a file that cannot be sent is
// replaced by an #error, which matters only if the compiler gets there. Each file is sent once,
// under its path from the source's folder. Any other name for it is a header that includes that
// one, which keeps `#pragma once` working. The Python package's _includes.py does the same.
#include "acceld/program_files.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/os/file.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxLocalHeaders = 4096;
constexpr uint64_t kMaxLocalHeaderBytes = 64 * kMiB;

std::string EndingOf(const fs::path& file) {
  return absl::AsciiStrToLower(absl::StripPrefix(file.extension().native(), "."));
}

absl::StatusOr<v1::KernelFormat> FormatByEnding(const fs::path& file) {
  // Other endings are the format's own name.
  static constexpr auto kEndings = std::to_array<std::pair<std::string_view, v1::KernelFormat>>({
      {"cu", v1::KERNEL_FORMAT_CUDA},
      {"cuh", v1::KERNEL_FORMAT_CUDA},
      {"comp", v1::KERNEL_FORMAT_GLSL},
      {"spv", v1::KERNEL_FORMAT_SPIRV},
      {"cl", v1::KERNEL_FORMAT_OPENCL},
      {"mlir", v1::KERNEL_FORMAT_STABLEHLO},
      {"metal", v1::KERNEL_FORMAT_MSL},
  });
  const std::string ending = EndingOf(file);
  for (const auto& [known, format] : kEndings) {
    if (ending == known) return format;
  }
  if (const auto format = ParseName<v1::KernelFormat>(ending)) return *format;
  return InvalidArgument("cannot tell the format of ", file.native(),
                         " from its ending; give a format");
}

bool HasIncludes(v1::KernelFormat format) {
  return std::ranges::count(
             std::array{v1::KERNEL_FORMAT_C, v1::KERNEL_FORMAT_CUDA, v1::KERNEL_FORMAT_GLSL,
                        v1::KERNEL_FORMAT_HIP, v1::KERNEL_FORMAT_HLSL, v1::KERNEL_FORMAT_MSL,
                        v1::KERNEL_FORMAT_OPENCL, v1::KERNEL_FORMAT_SLANG},
             format) > 0;
}

// The compiler's errors quote what it reads, so a stranger's kernel must not name just any file.
bool IsNamedAsSource(const fs::path& file) {
  static constexpr auto kEndings = std::to_array<std::string_view>(
      {"c",   "cc",   "cl",    "clh",   "comp", "cpp",   "cu",     "cuh",   "cxx", "def",
       "fxh", "glsl", "glslh", "h",     "hh",   "hip",   "hlsl",   "hlsli", "hpp", "hxx",
       "inc", "inl",  "ipp",   "metal", "ptx",  "slang", "slangh", "tcc",   "tpp"});
  return std::ranges::count(kEndings, EndingOf(file)) > 0;
}

// The files that a text may include, and whether each is in quotes.
using IncludeNames = std::set<std::pair<std::string, bool>>;

void AddDirective(std::string_view line, IncludeNames& names) {
  for (size_t open = line.find_first_of("\"<"); open != line.npos;) {
    const size_t close = line.find_first_of("\"<>", open + 1);
    if (close == line.npos) return;
    const bool quoted = line[open] == '"';
    const bool closes = line[close] == (quoted ? '"' : '>');
    if (closes) names.emplace(line.substr(open + 1, close - open - 1), quoted);
    open = line.find_first_of("\"<", closes ? close + 1 : close);
  }
}

// Slang's `import a.b_c;` reads a/b_c.slang or a/b-c.slang.
void AddImport(std::string_view line, IncludeNames& names) {
  line = absl::StripLeadingAsciiWhitespace(absl::StripPrefix(line, "__exported"));
  if (!absl::ConsumePrefix(&line, "import") && !absl::ConsumePrefix(&line, "__include")) return;
  line = absl::StripAsciiWhitespace(line.substr(0, line.find(';')));
  const bool quoted = absl::ConsumePrefix(&line, "\"") && absl::ConsumeSuffix(&line, "\"");
  std::string stem(absl::StripSuffix(line, ".slang"));
  if (!quoted) absl::StrReplaceAll({{".", "/"}}, &stem);
  names.emplace(stem + ".slang", true);
  names.emplace(absl::StrReplaceAll(stem, {{"_", "-"}}) + ".slang", true);
}

IncludeNames IncludeNamesIn(std::string_view text) {
  IncludeNames names;
  for (std::string_view line :
       absl::StrSplit(absl::StripPrefix(text, "\xEF\xBB\xBF"), absl::ByAnyChar("\r\n"))) {
    line = absl::StripLeadingAsciiWhitespace(line);
    if (!line.starts_with('#')) {
      AddImport(line, names);
    } else if (absl::StrContains(line, "include") || absl::StrContains(line, "define")) {
      AddDirective(line, names);
    }
  }
  return names;
}

// Fills in the headers of a source in `folder`.
class IncludeFinder {
 public:
  IncludeFinder(fs::path folder, const ProgramFileOptions& options, v1::ProgramSource& source)
      : folder_(std::move(folder)), options_(options), source_(source) {}

  absl::Status AddGiven() {
    for (const fs::path& folder : options_.include_dirs) {
      if (!fs::is_directory(folder, ignored_))
        return InvalidArgument("the include folder ", folder.native(), " does not exist");
    }
    for (const auto& [name, file] : options_.headers) {
      ASSIGN_OR_RETURN(const std::string text, ReadFile(file));
      RETURN_IF_ERROR(Keep(PrintableLine(name, kKiB), text, file));
      names_[fs::canonical(file, ignored_)] = PrintableLine(name, kKiB);
    }
    return absl::OkStatus();
  }

  absl::Status Follow() {
    IncludeNames names = IncludeNamesIn(source_.code());
    for (const auto& [name, value] : options_.defines) AddDirective(value, names);
    unvisited_.push_back({std::move(names), "", folder_});
    while (!unvisited_.empty()) {
      const Includer includer = std::move(unvisited_.back());
      unvisited_.pop_back();
      for (const auto& [written, quoted] : includer.names) {
        if (written.starts_with('/') || written != PrintableLine(written, kKiB)) continue;
        RETURN_IF_ERROR(Find(written, quoted ? &includer : nullptr));
      }
    }
    return absl::OkStatus();
  }

 private:
  struct Includer {
    IncludeNames names;
    // The folder of its name, and its folder here.
    fs::path prefix;
    fs::path folder;
  };

  // `includer` is null for a name in angle brackets.
  absl::Status Find(const std::string& written, const Includer* includer) {
    const fs::path prefix = includer != nullptr ? includer->prefix : "";
    const std::string wanted = (prefix / written).lexically_normal();
    if (options_.headers.contains(wanted)) return absl::OkStatus();
    std::vector<fs::path> folders;
    if (includer != nullptr) folders.push_back(includer->folder);
    if (!options_.headers.contains(written)) {
      folders.insert(folders.end(), options_.include_dirs.begin(), options_.include_dirs.end());
      if (includer != nullptr) folders.push_back(folder_);
    }
    for (const fs::path& folder : folders) {
      if (!fs::is_regular_file(folder / written, ignored_)) continue;
      ASSIGN_OR_RETURN(const std::string name, NameOfFile(folder / written));
      RETURN_IF_ERROR(KeepFolders(prefix, written));
      return name == wanted ? absl::OkStatus() : Put(wanted, "#include <" + name + ">\n");
#include "google/protobuf/io/coded_stream.h"
    }
    return absl::OkStatus();
  }

  // To leave a folder, as in "a/../b.h", a compiler needs it to exist.
  absl::Status KeepFolders(const fs::path& prefix, const fs::path& written) {
    fs::path folder;
    for (const fs::path& part : written) {
      if (part == ".." && !folder.empty() && !folder.native().ends_with('.'))
        RETURN_IF_ERROR(Put((prefix / folder / ".keep").lexically_normal(), ""));
      folder /= part;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> NameOfFile(const fs::path& file) {
    const fs::path real = fs::canonical(file, ignored_);
    const auto [entry, is_new] = names_.try_emplace(real);
    if (!is_new) return entry->second;
    const fs::path path = fs::absolute(file, ignored_).lexically_normal();
    entry->second =
        PrintableLine(path.lexically_relative(folder_.lexically_normal()).native(), kKiB);
    RETURN_IF_ERROR(Keep(entry->second, Read(real), file));
    return entry->second;
  }

  std::string Read(const fs::path& real) {
    const auto contains_it = [&](const fs::path& folder) {
      return real.native().starts_with((fs::canonical(folder, ignored_) / "").native());
    };
    if (!IsNamedAsSource(real) && std::ranges::none_of(options_.include_dirs, contains_it)) {
      return "#error this file was not sent, because its ending is not that of a source; list it "
             "among the headers\n";
    }
    if (fs::file_size(real, ignored_) <= kMaxLocalHeaderBytes) {
      if (auto text = ReadFile(real); text.ok()) return *std::move(text);
    }
    return "#error this file was not sent, because it is unreadable or larger than 64 MiB\n";
  }

  absl::Status Keep(const std::string& name, const std::string& text, const fs::path& file) {
    unvisited_.push_back({IncludeNamesIn(text), fs::path(name).parent_path(), file.parent_path()});
    return Put(name, text);
  }

  absl::Status Put(const std::string& name, const std::string& text) {
    const auto [entry, is_new] = source_.mutable_headers()->try_emplace(name, text);
    if (entry->second != text)
      return InvalidArgument("the source includes two different files as \"", name,
                             "\"; rename one");
    if (is_new) bytes_ += text.size();
    if (source_.headers().size() <= kMaxLocalHeaders && bytes_ <= kMaxLocalHeaderBytes)
      return absl::OkStatus();
    return LimitExceeded("the source includes more than ", kMaxLocalHeaders,
                         " local files, or more than 64 MiB");
  }

  const fs::path folder_;
  const ProgramFileOptions& options_;
  v1::ProgramSource& source_;
  // By a file's real path.
  std::map<fs::path, std::string> names_;
  std::vector<Includer> unvisited_;
  uint64_t bytes_ = 0;
  std::error_code ignored_;
};

// Adds the files with a model's external weights, if they are in or below its folder. Each is named
// by a protobuf entry whose key is "location", which is found without parsing the model.
absl::Status AddWeights(const fs::path& folder, v1::ProgramSource& source) {
  constexpr std::string_view kLocation = "\x0a\x08location\x12";
  const std::string_view model = source.code();
  for (size_t at = 0; (at = model.find(kLocation, at)) != model.npos;) {
    at += kLocation.size();
    const std::string_view rest = model.substr(at, kKiB);
    google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(rest.data()),
                                                 static_cast<int>(rest.size()));
    uint32_t size = 0;
    std::string written;
    if (!input.ReadVarint32(&size) || !input.ReadString(&written, static_cast<int>(size))) continue;
    const fs::path name = fs::path(written).lexically_normal();
    std::error_code ignored;
    if (name.empty() || name.is_absolute() || *name.begin() == ".." ||
        written != PrintableLine(written, kKiB) || source.headers().contains(name.native()) ||
        !fs::is_regular_file(folder / name, ignored)) {
      continue;
    }
    ASSIGN_OR_RETURN((*source.mutable_headers())[name.native()], ReadFile(folder / name));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::ProgramSource> ReadProgram(const fs::path& file,
                                              const ProgramFileOptions& options) {
  v1::ProgramSource source;
  source.set_format(options.format);
  if (options.format == v1::KERNEL_FORMAT_UNSPECIFIED) {
    ASSIGN_OR_RETURN(const v1::KernelFormat format, FormatByEnding(file));
    source.set_format(format);
  }
  ASSIGN_OR_RETURN(*source.mutable_code(), ReadFile(file));
  source.set_name(PrintableLine(file.filename().native(), 200));
  source.mutable_defines()->insert(options.defines.begin(), options.defines.end());
  std::error_code ignored;
  IncludeFinder finder(fs::absolute(file, ignored).parent_path(), options, source);
  RETURN_IF_ERROR(finder.AddGiven());
  if (HasIncludes(source.format())) RETURN_IF_ERROR(finder.Follow());
  if (source.format() == v1::KERNEL_FORMAT_ONNX)
    RETURN_IF_ERROR(AddWeights(file.parent_path(), source));
  return source;
}

}  // namespace acceld
