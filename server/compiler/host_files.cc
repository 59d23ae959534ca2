#include "server/compiler/host_files.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "acceld/v1/device.pb.h"
#include "base/crypto.h"
#include "base/os/file.h"
#include "base/text.h"

namespace acceld::compile {
namespace {

using Path = std::filesystem::path;

// Beyond these, compiling again is quicker.
constexpr uint64_t kMaxHashedBytes = 256 * kMiB;
constexpr uint64_t kMaxLookups = 1 << 18;

// The files that a text names.
struct Mentions {
  std::set<std::string> names;
  // Whether a macro gives the name of another.
  bool has_computed_name = false;
};

// `before` is the text up to a directive's word.
bool EndsInHash(std::string_view before) {
  const size_t hash = before.find_last_not_of(" \t");
  if (hash == std::string_view::npos || before[hash] != '#') return false;
  const size_t previous = before.substr(0, hash).find_last_not_of(" \t\xEF\xBB\xBF");
  return previous == std::string_view::npos || before[previous] == '\n' || before[previous] == '\r';
}

// Slang's `import a.b_c;` reads a/b_c.slang or a/b-c.slang, or a module that was compiled from it.
void AddModule(const std::string& name, Mentions& mentions) {
  for (const std::string& stem : {name, absl::StrReplaceAll(name, {{"_", "-"}})}) {
    for (const char* ending : {".slang", ".slang-module"}) mentions.names.insert(stem + ending);
  }
}

Mentions MentionsIn(std::string_view text, bool is_slang) {
  constexpr size_t kMaxPathBytes = 4096;
  Mentions mentions;
  // These also find `include_next`, `__has_include`, Slang's `__include` and the assembler's.
  for (const std::string_view word : {"include", "import", "embed", "incbin"}) {
    for (size_t at = text.find(word); at != std::string_view::npos; at = text.find(word, at + 1)) {
      std::string_view rest =
          absl::StripPrefix(text.substr(at + word.size(), kMaxPathBytes), "_next");
      rest.remove_prefix(std::min(rest.find_first_not_of(" \t\r\n(\\"), rest.size()));
      if (absl::ConsumePrefix(&rest, "\"") || absl::ConsumePrefix(&rest, "<")) {
        const std::string name(rest.substr(0, rest.find_first_of("\">\\\n")));
        mentions.names.insert(name);
        if (is_slang) AddModule(name, mentions);
      } else if (EndsInHash(text.substr(0, at))) {
        // A line of a comment may begin so too, as "#include's" does in glibc.
        mentions.has_computed_name |= !rest.starts_with('\'');
      } else if (is_slang) {
        const std::string_view module = rest.substr(0, rest.find_first_of("; \t\r\n"));
        AddModule(absl::StrReplaceAll(module, {{".", "/"}}), mentions);
      }
    }
  }
  return mentions;
}

// Whether it makes the compiler read files that no path among the options names.
bool ReadsUnnamedFiles(std::string_view option, v1::KernelFormat format) {
  if (format == v1::KERNEL_FORMAT_C && option.starts_with("-l")) return option != "-lm";
  return std::ranges::any_of(
      std::array{"@", "--options-file", "-optf", "--sysroot", "-isysroot", "-iprefix", "-specs",
                 "--specs", "--config", "-B", "-fprofile-use", "-fauto-profile"},
      [&](const char* prefix) { return option.starts_with(prefix); });
}

class HostFileFinder {
 public:
  HostFileFinder(const v1::ProgramSource& source,
                 absl::FunctionRef<std::vector<std::string>()> compiler_folders)
      : source_(source), compiler_folders_(compiler_folders) {}

  std::optional<std::string> Hash() {
    folders_ = {".", Path(source_.name()).parent_path()};
    // Compilers get the source and its headers in a temporary folder.
    const Path own = std::filesystem::temp_directory_path(ignored_) / "acceld-source";
    for (const std::string& option : source_.options()) {
      for (const std::string_view word : absl::StrSplit(option, absl::ByAnyChar(" ,=\"")))
        AddOption(word);
      AddOption(option);
    }
    Scan(source_.code(), own);
    for (const auto& [name, text] : source_.headers()) Scan(text, (own / name).parent_path());
    while (!unvisited_.empty() && is_complete_) {
      const Path path = std::move(unvisited_.back());
      unvisited_.pop_back();
      Visit(path);
    }
    if (!is_complete_) return std::nullopt;
    std::string all;
    for (const auto& [path, hash] : hashes_) absl::StrAppend(&all, Sha256(path), hash);
    return Sha256(all);
  }

 private:
  // Any part of an option may be a folder to search, or a file to read.
  void AddOption(std::string_view word) {
    is_complete_ &= !ReadsUnnamedFiles(word, source_.format());
    for (const char* flag :
         {"-I", "-isystem", "-iquote", "-idirafter", "-include", "-imacros", "-T"})
      absl::ConsumePrefix(&word, flag);
    if (word.empty() || word.starts_with('-')) return;
    if (std::filesystem::is_directory(word, ignored_)) {
      folders_.emplace(word);
    } else {
      option_names_.emplace(word);
    }
  }

  void Scan(std::string_view text, const Path& folder, bool trusts_macros = false) {
    Mentions mentions = MentionsIn(text, source_.format() == v1::KERNEL_FORMAT_SLANG);
    is_complete_ &= trusts_macros || !mentions.has_computed_name;
    mentions.names.merge(option_names_);
    option_names_.clear();
    if (!mentions.names.empty() && !own_folders_) {
      own_folders_ = compiler_folders_();
      folders_.insert(own_folders_->begin(), own_folders_->end());
    }
    for (const std::string& name : mentions.names) {
      // The temporary folder does not exist, but a name may lead out of it.
      Consider(folder / name);
      if (absl::StrContains(name, "..")) Consider((folder / name).lexically_normal());
      if (!searched_.insert(name).second) continue;
      for (auto other = folders_.begin(); other != folders_.end() && is_complete_; ++other)
        Consider(*other / name);
    }
  }

  void Consider(const Path& path) {
    is_complete_ &= ++lookups_ <= kMaxLookups;
    if (!is_complete_ || !std::filesystem::is_regular_file(path, ignored_)) return;
    // A link's own folder is where its includes are sought, so only that is resolved.
    const Path folder = std::filesystem::absolute(path, ignored_).parent_path();
    Path real = std::filesystem::canonical(folder, ignored_) / path.filename();
    if (hashes_.try_emplace(real).second) unvisited_.push_back(std::move(real));
  }

  void Visit(const Path& path) {
    bytes_ += std::min<uint64_t>(std::filesystem::file_size(path, ignored_), kMaxHashedBytes + 1);
    is_complete_ &= bytes_ <= kMaxHashedBytes;
    if (!is_complete_) return;
    // What the sandbox hides from this, it hides from the compiler too.
    const auto text = ReadFile(path);
    hashes_[path] = Sha256(text.ok() ? "+" + *text : "");
    if (text.ok()) Scan(*text, path.parent_path(), IsInCudaToolkit(path));
  }

  // Its libraries choose among their own headers by macros, and take longest to compile.
  bool IsInCudaToolkit(const Path& path) const {
    return source_.format() == v1::KERNEL_FORMAT_CUDA && own_folders_ &&
           std::ranges::any_of(*own_folders_, [&](const std::string& folder) {
             return path.native().starts_with(folder + "/");
           });
  }

  const v1::ProgramSource& source_;
  const absl::FunctionRef<std::vector<std::string>()> compiler_folders_;
  std::optional<std::vector<std::string>> own_folders_;
  std::set<Path> folders_;
  // Until the first Scan takes them.
  std::set<std::string> option_names_;
  // The names that have been sought in all of `folders_`.
  std::set<std::string> searched_;
  std::map<std::string, std::string> hashes_;
  std::vector<Path> unvisited_;
  uint64_t bytes_ = 0;
  uint64_t lookups_ = 0;
  bool is_complete_ = true;
  std::error_code ignored_;
};

}  // namespace

std::optional<std::string> HashHostFiles(
    const v1::ProgramSource& source,
    absl::FunctionRef<std::vector<std::string>()> compiler_folders) {
  switch (source.format()) {
    // These include only the program's own headers, or nothing.
    case v1::KERNEL_FORMAT_GLSL:
    case v1::KERNEL_FORMAT_WGSL:
    case v1::KERNEL_FORMAT_MSL:
    case v1::KERNEL_FORMAT_DXBC:
    case v1::KERNEL_FORMAT_DXIL:
    case v1::KERNEL_FORMAT_SPIRV:
    case v1::KERNEL_FORMAT_OPENCL_SPIRV:
    case v1::KERNEL_FORMAT_ONNX:
      return "";
    default:
      return HostFileFinder(source, compiler_folders).Hash();
  }
}

}  // namespace acceld::compile
