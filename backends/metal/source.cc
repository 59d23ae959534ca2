#include "backends/metal/source.h"

#include <cstddef>
#include <filesystem>
#include <map>
#include <set>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/api/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "utf8_validity.h"

namespace acceld::backend::metal {
namespace {

constexpr size_t kMaxJoinedBytes = 8 * kMiB;
constexpr size_t kMaxIncludeDepth = 64;

// What follows that directive. Empty for any other line.
std::string_view After(std::string_view directive, std::string_view line) {
  line = absl::StripLeadingAsciiWhitespace(line);
  if (!absl::ConsumePrefix(&line, "#")) return "";
  line = absl::StripLeadingAsciiWhitespace(line);
  return absl::ConsumePrefix(&line, directive) ? absl::StripAsciiWhitespace(line) : "";
}

class Joiner {
 public:
  explicit Joiner(const v1::ProgramSource& source) : source_(source) {
    for (const auto& [name, value] : std::map(source.defines().begin(), source.defines().end()))
      absl::StrAppend(&text_, "#define ", name, " ", value, "\n");
  }

  // NOLINTBEGIN(misc-no-recursion): up to kMaxIncludeDepth.
  // `name` is empty for the source itself.
  absl::Status Add(const std::string& name, std::string_view code) {
    // A header that includes itself has a guard.
    if (!open_.insert(name).second) return absl::OkStatus();
    if (open_.size() > kMaxIncludeDepth || text_.size() > kMaxJoinedBytes)
      return LimitExceeded(source_.name(), " includes too much, or too deeply");
    const std::string lines = absl::StrReplaceAll(code, {{"\r\n", "\n"}, {"\r", "\n"}});
    // #pragma once works only in a file of its own.
    const std::string guard = "acceld_once_" + absl::BytesToHexString(name);
    absl::StrAppend(&text_, "#ifndef ", guard, "\n");
    AddPlace(name, 1);
    for (int number = 1; const std::string_view line : absl::StrSplit(lines, '\n')) {
      ++number;
      if (const auto* header = HeaderIn(line, name)) {
        RETURN_IF_ERROR(Add(header->first, header->second));
        AddPlace(name, number);
      } else if (After("pragma", line).starts_with("once")) {
        absl::StrAppend(&text_, "#define ", guard, "\n");
      } else {
        absl::StrAppend(&text_, line, "\n");
      }
    }
    text_ += "#endif\n";
    open_.erase(name);
    return absl::OkStatus();
  }
  // NOLINTEND(misc-no-recursion)

  std::string Take() { return std::move(text_); }

 private:
  using Header = google::protobuf::MapPair<std::string, std::string>;

  void AddPlace(const std::string& name, int line) {
    absl::StrAppend(&text_, "#line ", line, " \"",
                    absl::CEscape(name.empty() ? source_.name() : name), "\"\n");
  }

  // Null unless the line includes one of the source's own.
  const Header* HeaderIn(std::string_view line, const std::filesystem::path& includer) const {
    std::string_view named = After("include", line);
    if (named.empty()) named = After("import", line);
    if (named.empty()) return nullptr;
    named = named.substr(1, named.find_first_of("\">", 1) - 1);
    for (const std::filesystem::path& folder : {includer.parent_path(), std::filesystem::path()}) {
      const auto found = source_.headers().find((folder / named).lexically_normal().native());
      if (found != source_.headers().end()) return &*found;
    }
    return nullptr;
  }

  const v1::ProgramSource& source_;
  std::string text_;
  std::set<std::string> open_;
};

}  // namespace

absl::StatusOr<std::string> JoinSource(const v1::ProgramSource& source) {
  if (!source.options().empty())
    return InvalidArgument("unknown option \"", source.options(0), "\"; MSL takes none");
  Joiner joiner(source);
  RETURN_IF_ERROR(joiner.Add("", source.code()));
  std::string text = joiner.Take();
  if (utf8_range::IsStructurallyValid(text) && text.find('\0') == std::string::npos) return text;
  return CompileFailed(source.name(), "error: it is not text in UTF-8");
}

}  // namespace acceld::backend::metal
