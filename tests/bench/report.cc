#include "tests/bench/report.h"

#include <cstddef>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/os/host.h"
#include "base/status_macros.h"
#include "base/table.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/struct.pb.h"

namespace acceld::bench {

absl::StatusOr<std::string> ToJson(const v1::Device& device, const std::vector<Result>& results) {
  google::protobuf::Struct report;
  auto& top = *report.mutable_fields();
  top["device"].set_string_value(device.name());
  top["model"].set_string_value(device.model());
  top["cores"].set_number_value(UsableCores());
  for (const Result& result : results) {
    auto& entry =
        *top["cases"].mutable_list_value()->add_values()->mutable_struct_value()->mutable_fields();
    entry["name"].set_string_value(result.name);
    entry["unit"].set_string_value(result.unit);
    for (size_t side = 0; side < kSideNames.size(); ++side) {
      const auto set = [&](std::string_view suffix, double Figures::* figure) {
        google::protobuf::Value& value = entry[absl::StrCat(kSideNames[side], suffix)];
        value.set_null_value(google::protobuf::NULL_VALUE);
        if (const auto& figures = result.sides[side]) value.set_number_value((*figures).*figure);
      };
      set("", &Figures::median);
      set("_p99", &Figures::p99);
    }
  }
  std::string text;
  RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(report, &text));
  return text + "\n";
}

std::string ToTable(const v1::Device& device, const std::vector<Result>& results) {
  Table table = {{"CASE", "UNIT"}};
  for (const std::string_view side : kSideNames)
    table[0].push_back(absl::AsciiStrToUpper(side) + " (P99)");
  table[0].emplace_back("ACCELD/NATIVE");
  table[0].emplace_back("ACCELD/PEER");
  for (const Result& result : results) {
    auto& row = table.emplace_back(std::vector{std::string(result.name), std::string(result.unit)});
    for (const auto& figures : result.sides) {
      row.push_back(figures ? absl::StrFormat("%.2f (%.2f)", figures->median, figures->p99) : "-");
    }
    const auto& [own, native, peer, stock] = result.sides;
    for (const auto& other : {native, peer}) {
      row.push_back(own && other ? absl::StrFormat("%.2f", own->median / other->median) : "-");
    }
  }
  return absl::StrCat(device.name(), ": ", device.model(), ", ", device.driver_version(), "\n",
                      FormatTable(table));
}

}  // namespace acceld::bench
