#include "server/config/yaml_value.h"

#include <cstddef>
#include <set>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::config {
namespace {

// With aliases, a small file can stand for a great many.
constexpr size_t kMaxEntries = 4096;

// yaml-cpp would leave out all but the first document without a word.
absl::Status CheckOneDocument(const std::string& file, std::string_view text) {
  bool begun = false;
  int number = 0;
  for (const std::string_view line :
       absl::StrSplit(absl::StripPrefix(text, "\xEF\xBB\xBF"), '\n')) {
    ++number;
    if (begun && line.starts_with("---"))
      return InvalidArgument(file, ":", number, ": a second document begins");
    const std::string_view words = absl::StripAsciiWhitespace(line);
    begun |= !words.empty() && !words.starts_with('#') && !words.starts_with('%');
  }
  return absl::OkStatus();
}

// What an editor does not show, and the parser does not name.
std::string_view UnseenCause(std::string_view text) {
  if (absl::StrContains(text, "\n\t")) return "; indent with spaces, not tabs";
  if (absl::StrContains(text, "\u00a0")) return "; the file has a no-break space";
  return "";
}

}  // namespace

absl::StatusOr<YamlValue> YamlValue::Parse(const std::string& file, const std::string& text) {
  RETURN_IF_ERROR(CheckOneDocument(file, text));
  try {
    return YamlValue(YAML::Load(text), file, 1, "", "");
  } catch (const YAML::Exception& error) {
    return InvalidArgument(file, ":", error.mark.line + 1, ": ", PrintableLine(error.msg, 200),
                           UnseenCause(text));
  }
}

std::string YamlValue::Place() const {
  return absl::StrCat(file_, ":", line_, path_.empty() ? "" : ": ", path_);
}

absl::StatusOr<std::vector<YamlValue>> YamlValue::Entries() const {
  if (!node_.IsMap() && !node_.IsNull()) return Error("it takes lines of the form KEY: VALUE");
  if (node_.size() > kMaxEntries) return Error("it has more than ", kMaxEntries, " keys");
  std::vector<YamlValue> entries;
  std::set<std::string> seen;
  for (const auto& entry : node_) {
    const std::string key = PrintableLine(entry.first.Scalar(), 200);
    entries.push_back({entry.second, file_, entry.first.Mark().line + 1,
                       path_.empty() ? key : absl::StrCat(path_, ".", key), key});
    if (!seen.insert(key).second) return entries.back().Error("it is given twice");
  }
  return entries;
}

absl::StatusOr<std::vector<YamlValue>> YamlValue::Items() const {
  if (!node_.IsSequence()) return std::vector{*this};
  if (node_.size() > kMaxEntries) return Error("it has more than ", kMaxEntries, " items");
  std::vector<YamlValue> items;
  for (const YAML::Node& item : node_)
    items.push_back({item, file_, item.IsNull() ? line_ : item.Mark().line + 1, path_, key_});
  return items;
}

absl::StatusOr<std::string> YamlValue::Text() const {
  if (!node_.IsScalar())
    return Error(node_.IsNull() ? "it has no value" : "it takes a single value");
  return std::string(absl::StripAsciiWhitespace(node_.Scalar()));
}

absl::StatusOr<bool> YamlValue::Boolean() const {
  if (bool value = false; YAML::convert<bool>::decode(node_, value)) return value;
  return Error("it takes true or false");
}

absl::StatusOr<uint32_t> YamlValue::Count() const {
  ASSIGN_OR_RETURN(const std::string text, Text());
  // YAML's versions differ on whether a leading zero means octal.
  if (uint32_t count = 0; absl::SimpleAtoi(text, &count) && count > 0 && !text.starts_with('0'))
    return count;
  return Error("it takes a whole number from 1 on, in plain digits");
}

absl::StatusOr<core::Amount> YamlValue::Amount() const {
  ASSIGN_OR_RETURN(const std::string text, Text());
  const auto amount = core::Amount::Parse(text);
  if (!amount.ok()) return Error(amount.status().message());
  if (text != "0" && absl::ascii_isdigit(text.back()))
    return Error(text, " needs a unit, such as MB or GiB");
  return amount;
}

absl::StatusOr<uint64_t> YamlValue::Size() const {
  ASSIGN_OR_RETURN(const core::Amount amount, Amount());
  if (amount.percent) return Error("it takes a size, not a percentage");
  return amount.bytes;
}

absl::StatusOr<absl::Duration> YamlValue::Duration() const {
  ASSIGN_OR_RETURN(const std::string text, Text());
  const auto duration = ParseDuration(text);
  if (!duration.ok()) return Error(duration.status().message());
  return duration;
}

}  // namespace acceld::config
