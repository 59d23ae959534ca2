#include "backends/options.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/text.h"

namespace acceld::backend {

template <typename Parser>
void Options::Parse(const std::string& key, std::string_view expected, Parser parse) {
  known_keys_.push_back(key);
  const auto entry = values_.extract(key);
  if (entry.empty() || parse(entry.mapped())) return;
  status_.Update(absl::InvalidArgumentError(
      absl::StrCat("option ", key, " is \"", entry.mapped(), "\", but must be ", expected)));
}

void Options::Read(const std::string& key, std::string& value) {
  Parse(key, "some text", [&](const std::string& text) { return !(value = text).empty(); });
}

void Options::Read(const std::string& key, bool& value) {
  Parse(key, "true or false",
        [&](const std::string& text) { return absl::SimpleAtob(text, &value); });
}

void Options::Read(const std::string& key, uint32_t& value) {
  Parse(key, "a whole number",
        [&](const std::string& text) { return absl::SimpleAtoi(text, &value); });
}

void Options::Read(const std::string& key, absl::Duration& value) {
  Parse(key, "a duration such as 5ms", [&](const std::string& text) {
    return absl::ParseDuration(text, &value) && value >= absl::ZeroDuration();
  });
}

void Options::ReadSize(const std::string& key, uint64_t& value) {
  Parse(key, "a size such as 512MiB", [&](const std::string& text) {
    const auto size = ParseSize(text);
    value = size.value_or(value);
    return size.ok();
  });
}

void Options::ReadChoice(const std::string& key, std::initializer_list<std::string_view> choices,
                         std::string& value) {
  Parse(key, absl::StrJoin(choices, " or "),
        [&](const std::string& text) { return std::ranges::count(choices, value = text) > 0; });
}

absl::Status Options::Finish() const {
  if (!status_.ok() || values_.empty()) return status_;
  return absl::InvalidArgumentError(absl::StrCat("there is no option ", values_.begin()->first,
                                                 "; the options are ",
                                                 absl::StrJoin(known_keys_, ", ")));
}

}  // namespace acceld::backend
