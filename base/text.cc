#include "base/text.h"

#include <utf8_validity.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

namespace acceld {
namespace {

struct Unit {
  std::string_view name;
  uint64_t bytes;
};

constexpr uint64_t kMB = 1'000'000;
constexpr auto kBinaryUnits =
    std::to_array<Unit>({{"TiB", 1024 * kGiB}, {"GiB", kGiB}, {"MiB", kMiB}, {"KiB", kKiB}});
constexpr auto kOtherUnits = std::to_array<Unit>(
    {{"TB", kMB* kMB}, {"GB", 1000 * kMB}, {"MB", kMB}, {"kB", 1000}, {"B", 1}, {"", 1}});

uint64_t UnitBytes(std::string_view name) {
  const auto matches = [&](const Unit& unit) { return absl::EqualsIgnoreCase(unit.name, name); };
  if (const auto* unit = std::ranges::find_if(kBinaryUnits, matches); unit != kBinaryUnits.end()) {
    return unit->bytes;
  }
  const auto* unit = std::ranges::find_if(kOtherUnits, matches);
  return unit == kOtherUnits.end() ? 0 : unit->bytes;
}

}  // namespace

absl::StatusOr<uint64_t> ParseSize(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  const std::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
  const uint64_t unit = UnitBytes(absl::StripAsciiWhitespace(text.substr(number.size())));
  uint64_t whole = 0;
  double fraction = 0;
  if (unit != 0 && absl::SimpleAtoi(number, &whole)) {
    if (!__builtin_mul_overflow(whole, unit, &whole)) return whole;
  } else if (unit > 1 && absl::SimpleAtod(number, &fraction)) {
    const double bytes = std::round(fraction * static_cast<double>(unit));
    if (bytes < 0x1p64) return static_cast<uint64_t>(bytes);
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "\"", PrintableLine(text, 64), "\" is not a size; write it like 4096, 500MB or 1.5GiB"));
}

absl::StatusOr<absl::Duration> ParseDuration(std::string_view text) {
  // Longer matches win.
  std::string plain = absl::StrReplaceAll(absl::AsciiStrToLower(text), {{" ", ""},
                                                                        {"seconds", "s"},
                                                                        {"second", "s"},
                                                                        {"secs", "s"},
                                                                        {"sec", "s"},
                                                                        {"minutes", "m"},
                                                                        {"minute", "m"},
                                                                        {"mins", "m"},
                                                                        {"min", "m"},
                                                                        {"hours", "h"},
                                                                        {"hour", "h"},
                                                                        {"days", "d"},
                                                                        {"day", "d"}});
  const bool days =
      plain.ends_with('d') && plain.find_first_not_of("0123456789.") == plain.size() - 1;
  if (days) plain.back() = 'h';
  absl::Duration duration;
  // "1 5s" is not 15 s, and "M" could be months.
  const size_t space = text.find(' ', 1);
  const bool clear =
      !text.ends_with('M') && !(space < text.size() - 1 && absl::ascii_isdigit(text[space - 1]) &&
                                absl::ascii_isdigit(text[space + 1]));
  if (clear && absl::ParseDuration(plain, &duration)) {
    if (days) duration *= 24;
    if (duration >= absl::ZeroDuration() && duration <= absl::Hours(24 * 365)) return duration;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("\"", PrintableLine(text, 64),
                   "\" is not a duration; write it like 500ms, 30s or 2h, up to a year"));
}

std::string FormatSize(uint64_t bytes) {
  if (bytes >= kMB && bytes % kMB == 0 && bytes % kMiB != 0)
    return absl::StrCat(bytes / kMB, " MB");
  for (const Unit& unit : kBinaryUnits) {
    if (bytes < unit.bytes) continue;
    if (bytes % unit.bytes == 0) return absl::StrCat(bytes / unit.bytes, " ", unit.name);
    if (bytes < kMiB) break;
    return absl::StrFormat("%.2f %s", static_cast<double>(bytes) / static_cast<double>(unit.bytes),
                           unit.name);
  }
  return absl::StrCat(bytes, bytes == 1 ? " byte" : " bytes");
}

std::string Printable(std::string_view text, size_t max_bytes) {
  constexpr std::string_view kCut = "...";
  const bool cut = text.size() > max_bytes;
  std::string out(cut ? text.substr(0, max_bytes - std::min(max_bytes, kCut.size())) : text);
  for (size_t valid = 0; valid < out.size();) {
    valid += utf8_range::SpanStructurallyValid(std::string_view(out).substr(valid));
    if (valid < out.size()) out[valid] = '?';
  }
  std::ranges::replace_if(
      out, [](unsigned char c) { return absl::ascii_iscntrl(c) && c != '\n' && c != '\t'; }, '?');
  // Terminals obey the C1 controls, and some readers of logs end a line at the other two.
  for (size_t i = 0; i + 1 < out.size(); ++i) {
    const std::string_view rest = std::string_view(out).substr(i);
    if (rest[0] == '\xc2' && static_cast<unsigned char>(rest[1]) < 0xa0) out.replace(i, 2, "??");
    if (rest.starts_with("\u2028") || rest.starts_with("\u2029")) out.replace(i, 3, "???");
  }
  if (cut) out += kCut;
  return out;
}

std::string PrintableLine(std::string_view text, size_t max_bytes) {
  std::string out = Printable(absl::StripAsciiWhitespace(text), max_bytes);
  std::ranges::replace(out, '\n', ' ');
  return out;
}

std::string JsonString(std::string_view text, size_t max_bytes) {
  return absl::StrCat("\"",
                      absl::StrReplaceAll(PrintableLine(text, max_bytes),
                                          {{"\\", "\\\\"}, {"\"", "\\\""}, {"\t", "\\t"}}),
                      "\"");
}

}  // namespace acceld
