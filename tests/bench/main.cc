// accelbench: times the same work through a private daemon and natively, in one run.
#include <array>
#include <iostream>
#include <random>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/log/initialize.h"
#include "absl/strings/str_format.h"
#include "acceld/client.h"
#include "acceld/private_daemon.h"
#include "base/status_macros.h"
#include "base/table.h"
#include "base/text.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/struct.pb.h"
#include "tests/bench/cases.h"

ABSL_FLAG(std::string, device, "auto", "cuda:0, a kind, a UUID, or auto");
ABSL_FLAG(bool, json, false, "Print JSON instead of a table");
ABSL_FLAG(std::vector<std::string>, cases, {}, "Run only these cases");
ABSL_FLAG(absl::Duration, time, absl::Seconds(2), "How long each side of a case repeats");
ABSL_FLAG(std::string, transfer_size, "256MiB", "The size of an upload or download");

namespace acceld::bench {
namespace {

constexpr std::string_view kRate = "GB/s";

struct Case {
  std::string_view name;
  std::string_view unit;
  absl::StatusOr<Samples> (*run)(Subject&, const Workload&);
  // Over the Unix socket instead of TCP.
  bool local = false;
};

constexpr auto kCases = std::to_array<Case>({
    {"round_trip_tcp", "us", RoundTrip},
    {"round_trip_local", "us", RoundTrip, true},
    {"pipelined_launch", "us", PipelinedLaunch},
    {"alloc_free", "us", AllocateAndFree},
    {"upload_tcp", kRate, Upload},
    {"download_tcp", kRate, Download},
});

struct Figures {
  double median = 0;
  // Only 1% of the repetitions were worse.
  double p99 = 0;
};

struct Result {
  const Case* of = nullptr;
  Figures acceld;
  Figures native;
};

absl::StatusOr<Figures> Measure(const Case& chosen,
                                absl::StatusOr<std::unique_ptr<Subject>> subject,
                                const Workload& workload) {
  RETURN_IF_ERROR(subject.status());
  auto samples = chosen.run(**subject, workload);
  RETURN_IF_ERROR(WithContext(samples.status(), chosen.name));
  std::ranges::sort(*samples);
  if (chosen.unit == kRate) std::ranges::reverse(*samples);
  return Figures{(*samples)[samples->size() / 2], (*samples)[samples->size() * 99 / 100]};
}

absl::StatusOr<std::vector<const Case*>> ChooseCases() {
  std::vector<const Case*> chosen;
  for (const std::string& name : absl::GetFlag(FLAGS_cases)) {
    chosen.push_back(std::ranges::find(kCases, name, &Case::name));
    if (chosen.back() == kCases.end()) return InvalidArgument("there is no case \"", name, "\"");
  }
  if (chosen.empty()) {
    for (const Case& known : kCases) chosen.push_back(&known);
  }
  return chosen;
}

absl::StatusOr<Workload> MakeWorkload() {
  ASSIGN_OR_RETURN(const uint64_t size, ParseSize(absl::GetFlag(FLAGS_transfer_size)));
  if (size == 0 || size % sizeof(uint64_t) != 0 || size > 16 * kGiB) {
    return InvalidArgument("--transfer_size must be a positive multiple of 8, up to 16 GiB");
  }
  Workload workload{absl::GetFlag(FLAGS_time), std::vector<char>(size)};
  std::mt19937_64 random(std::random_device{}());
  std::generate_n(reinterpret_cast<uint64_t*>(workload.payload.data()), size / sizeof(uint64_t),
                  random);
  return workload;
}

absl::StatusOr<std::string> ToJson(const v1::Device& device, const std::vector<Result>& results) {
  google::protobuf::Struct report;
  auto& top = *report.mutable_fields();
  top["device"].set_string_value(device.name());
  top["model"].set_string_value(device.model());
  for (const Result& result : results) {
    auto& entry =
        *top["cases"].mutable_list_value()->add_values()->mutable_struct_value()->mutable_fields();
    entry["name"].set_string_value(result.of->name);
    entry["unit"].set_string_value(result.of->unit);
    entry["acceld"].set_number_value(result.acceld.median);
    entry["acceld_p99"].set_number_value(result.acceld.p99);
    entry["native"].set_number_value(result.native.median);
    entry["native_p99"].set_number_value(result.native.p99);
    entry["peer"].set_null_value(google::protobuf::NULL_VALUE);
  }
  std::string text;
  RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(report, &text));
  return text + "\n";
}

std::string ToTable(const v1::Device& device, const std::vector<Result>& results) {
  const auto number = [](double value) { return absl::StrFormat("%.2f", value); };
  Table table = {{"CASE", "UNIT", "ACCELD", "P99", "NATIVE", "P99", "ACCELD/NATIVE"}};
  for (const auto& [of, acceld, native] : results) {
    table.push_back({std::string(of->name), std::string(of->unit), number(acceld.median),
                     number(acceld.p99), number(native.median), number(native.p99),
                     number(acceld.median / native.median)});
  }
  return absl::StrCat(device.name(), ": ", device.model(), ", ", device.driver_version(), "\n",
                      FormatTable(table));
}

absl::StatusOr<std::string> Benchmark() {
  ASSIGN_OR_RETURN(const auto cases, ChooseCases());
  ASSIGN_OR_RETURN(const Workload workload, MakeWorkload());
  v1::DeviceSelector selector;
  selector.set_name(absl::GetFlag(FLAGS_device));
  std::vector<std::string> flags = {"--quiet"};
  if (selector.name().starts_with("dummy")) flags.emplace_back("--backends=dummy");
  ASSIGN_OR_RETURN(const auto daemon, PrivateDaemon::Start(NeighbourProgram("acceld"), flags));
  ASSIGN_OR_RETURN(const auto matches, Client(daemon->address()).ListDevices(selector));
  const v1::Device& device = matches.devices(0);

  std::vector<Result> results;
  for (const Case* chosen : cases) {
    // One side at a time: two contexts on one GPU would slow each other.
    const std::string& address = chosen->local ? daemon->local_address() : daemon->address();
    const uint64_t bytes = workload.payload.size();
    Result& result = results.emplace_back(chosen);
    ASSIGN_OR_RETURN(result.acceld,
                     Measure(*chosen, ClientSubject(address, device, bytes), workload));
    ASSIGN_OR_RETURN(result.native, Measure(*chosen, NativeSubject(device, bytes), workload));
  }
  return absl::GetFlag(FLAGS_json) ? ToJson(device, results) : ToTable(device, results);
}

}  // namespace
}  // namespace acceld::bench

int main(int argc, char** argv) {
  acceld::TuneProcessForSpeed();
  absl::SetProgramUsageMessage("times the same work through a private daemon and natively");
  absl::FlagsUsageConfig usage;
  usage.contains_help_flags = [](std::string_view file) { return file.ends_with("bench/main.cc"); };
  absl::SetFlagsUsageConfig(usage);
  absl::ParseCommandLine(argc, argv);
  absl::InitializeLog();
  const auto report = acceld::bench::Benchmark();
  if (!report.ok()) {
    std::cerr << "accelbench: " << report.status().message() << '\n';
    return 1;
  }
  std::cout << *report;
  return 0;
}
