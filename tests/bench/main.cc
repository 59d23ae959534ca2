// accelbench: times the same work through a private daemon, natively and through a peer, in one
// run.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/log/initialize.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "acceld/client.h"
#include "acceld/private_daemon.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/os/file.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "tests/bench/cases.h"
#include "tests/bench/child.h"
#include "tests/bench/device_cases.h"
#include "tests/bench/hand_over.h"
#include "tests/bench/neighbour.h"
#include "tests/bench/pictures.h"
#include "tests/bench/report.h"
#include "tests/bench/restart.h"
#include "tests/bench/scaling.h"
#include "tests/bench/sessions.h"
#include "tests/bench/setup.h"
#include "tests/bench/sharing.h"
#include "tests/bench/swapping.h"
#include "tests/bench/target.h"

ABSL_FLAG(std::string, device, "auto", "cuda:0, a kind, a UUID, or auto");
ABSL_FLAG(bool, json, false, "Print JSON instead of a table");
ABSL_FLAG(std::vector<std::string>, cases, {}, "Run only these cases");
ABSL_FLAG(std::vector<std::string>, sides, {}, "Run only these of acceld, native, peer and stock");
ABSL_FLAG(absl::Duration, time, absl::Seconds(1), "How long each side of a case repeats");
ABSL_FLAG(std::string, transfer_size, "256MiB", "The size of an upload or download");
ABSL_FLAG(std::string, peer_libcuda, "", "Another libcuda to run the native CUDA code against");
ABSL_FLAG(std::vector<std::string>, daemon_flags, {}, "For its daemon, such as --sandbox=off");
ABSL_FLAG(int, child_side, -1, "For accelbench's own child processes");
ABSL_FLAG(std::string, child_neighbour, "", "For accelbench's own child processes");
ABSL_FLAG(bool, child_partner, false, "For accelbench's own child processes");
ABSL_FLAG(std::string, child_folder, "", "For accelbench's own child processes");

namespace acceld::bench {
namespace {

// Which sides a case has. Each takes in those before it.
enum class Sides : uint8_t { kAcceld, kNative, kNativeAndPeer, kStock };

struct Case {
  std::string_view name;
  std::string_view unit;
  absl::StatusOr<Samples> (*run)(const Setup&);
  Sides sides = Sides::kAcceld;
  // Whether it is for CUDA, with cuBLAS.
  bool needs_cuda = false;
};

template <auto Run, auto Argument>
absl::StatusOr<Samples> With(const Setup& setup) {
  return Run(setup, Argument);
}

constexpr auto kCases = std::to_array<Case>({
    {"round_trip_tcp", "us", RoundTripTcp, Sides::kStock},
    {"round_trip_local", "us", RoundTripLocal, Sides::kNativeAndPeer},
    {"pipelined_launch", "us", PipelinedLaunch, Sides::kStock},
    {"graph_launch", "us", GraphLaunch, Sides::kStock},
    {"graph_round_trip", "us", GraphRoundTrip, Sides::kStock},
    {"alloc_free", "us", AllocateAndFree, Sides::kStock},
    {"upload_tcp", "GB/s", UploadTcp, Sides::kStock},
    {"download_tcp", "GB/s", DownloadTcp, Sides::kStock},
    {"upload_mapped", "GB/s", UploadMapped, Sides::kNativeAndPeer},
    {"download_mapped", "GB/s", DownloadMapped, Sides::kNativeAndPeer},
    {"image_filter", "us", ImageFilter, Sides::kNative},
    {"image_upload", "GB/s", ImageUpload, Sides::kNative},
    {"hand_over_64", "us", With<HandOver, 64>, Sides::kNative},
    {"hand_over_4096", "us", With<HandOver, 4096>, Sides::kNative},
    {"first_result", "ms", FirstResult, Sides::kNativeAndPeer},
    {"gemm_f32", "ms", With<MatrixProduct, Precision::kF32>, Sides::kNative, true},
    {"gemm_tf32", "ms", With<MatrixProduct, Precision::kTf32>, Sides::kNative, true},
    {"gemm_f16", "ms", With<MatrixProduct, Precision::kF16>, Sides::kNative, true},
    {"gemm_bf16", "ms", With<MatrixProduct, Precision::kBf16>, Sides::kNative, true},
    {"kernel_time_short", "us", With<KernelTime, 144>, Sides::kNative, true},
    {"kernel_time_long", "us", With<KernelTime, 1024>, Sides::kNative, true},
    {"copy_to_vulkan", "GB/s", With<CopyToVulkan, false>, Sides::kAcceld, true},
    {"copy_to_vulkan_staged", "GB/s", With<CopyToVulkan, true>, Sides::kAcceld, true},
    {"upload_cached", "GB/s", UploadCached},
    {"clients_1", "M/s", With<Clients, 1>},
    {"clients_8", "M/s", With<Clients, 8>},
    {"clients_1_dummy", "M/s", With<DummyClients, 1>},
    {"clients_64_dummy", "M/s", With<DummyClients, 64>},
    {"noisy_neighbour", "x", NoisyNeighbour},
    {"priority_median", "x", With<Sharing, SharingFigure::kRequestMedian>},
    {"priority_p99", "x", With<Sharing, SharingFigure::kRequestP99>},
    {"priority_throughput", "%", With<Sharing, SharingFigure::kRequestThroughput>},
    {"equal_throughput", "%", With<Sharing, SharingFigure::kEqualThroughput>},
    {"share_weight_3", "%", With<Sharing, SharingFigure::kWeightedShare>},
    {"share_against_8", "%", With<Sharing, SharingFigure::kShareAgainstEight>},
    {"share_beside_leases", "%", With<Sharing, SharingFigure::kShareBesideLeases>},
    {"swap_in_turn", "GB/s", SwapInTurn},
    {"buffers_10k", "us", With<LiveBuffers, 10'000>},
    {"buffers_100k", "us", With<LiveBuffers, 100'000>},
    {"cache_store_5k", "us", With<CacheStores, 5'000>},
    {"cache_store_50k", "us", With<CacheStores, 50'000>},
    {"buffer_memory", "B", BufferMemory},
    {"slow_link_1", "ms", With<OverSlowLink, 1>},
    {"slow_link_1000", "ms", With<OverSlowLink, 1000>},
    {"restart_pause", "s", RestartPause},
    {"twelve_sessions", "ms", TwelveSessions},
    {"idle_session_memory", "MiB", With<SessionMemory, false>},
    {"parked_session_memory", "MiB", With<SessionMemory, true>},
    {"idle_daemon", "%", With<IdleCpu, false>},
    {"idle_worker", "%", With<IdleCpu, true>},
});
constexpr Case kColdStart{kFirstResultOnce, "ms", FirstResultOnce};

absl::StatusOr<Figures> Measure(const Case& chosen, const Setup& setup) {
  ASSIGN_OR_RETURN(Samples samples, chosen.run(setup));
  std::ranges::sort(samples);
  if (chosen.unit.ends_with("/s")) std::ranges::reverse(samples);
  return Figures{samples[samples.size() / 2], samples[samples.size() * 99 / 100]};
}

absl::StatusOr<std::vector<const Case*>> ChooseCases() {
  std::vector<const Case*> chosen;
  for (const std::string& name : absl::GetFlag(FLAGS_cases)) {
    chosen.push_back(name == kColdStart.name ? &kColdStart
                                             : std::ranges::find(kCases, name, &Case::name));
    if (chosen.back() == kCases.end()) return InvalidArgument("there is no case \"", name, "\"");
  }
  if (chosen.empty()) {
    for (const Case& known : kCases) chosen.push_back(&known);
  }
  return chosen;
}

// The part of the setup that flags give, in a parent and in its children.
absl::StatusOr<Setup> ReadFlags(const std::filesystem::path& folder) {
  for (const std::string& side : absl::GetFlag(FLAGS_sides)) {
    if (std::ranges::count(kSideNames, side) == 0)
      return InvalidArgument("there is no side \"", side, "\"");
  }
  Setup setup{.libcuda = "libcuda.so.1", .time = absl::GetFlag(FLAGS_time)};
  if (setup.time <= absl::ZeroDuration()) return InvalidArgument("--time must be positive");
  ASSIGN_OR_RETURN(setup.transfer_bytes, ParseSize(absl::GetFlag(FLAGS_transfer_size)));
  if (setup.transfer_bytes == 0 || setup.transfer_bytes % sizeof(uint64_t) != 0 ||
      setup.transfer_bytes > 16 * kGiB) {
    return InvalidArgument("--transfer_size must be a positive multiple of 8, up to 16 GiB");
  }
  setup.helper = {NeighbourProgram("accelbench"), "--child_folder=" + folder.native(),
                  "--time=" + absl::FormatDuration(setup.time),
                  absl::StrCat("--transfer_size=", setup.transfer_bytes),
                  "--peer_libcuda=" + absl::GetFlag(FLAGS_peer_libcuda)};
  return setup;
}

absl::StatusOr<std::string> RunAsChild() {
  if (const std::string address = absl::GetFlag(FLAGS_child_neighbour); !address.empty())
    return RunNeighbour(address);
  const std::filesystem::path folder = absl::GetFlag(FLAGS_child_folder);
  ASSIGN_OR_RETURN(const auto cases, ChooseCases());
  ASSIGN_OR_RETURN(Setup setup, ReadFlags(folder));
  setup.side = static_cast<Side>(absl::GetFlag(FLAGS_child_side));
  if (setup.side == Side::kPeer) setup.libcuda = absl::GetFlag(FLAGS_peer_libcuda);
  ASSIGN_OR_RETURN(setup.binary, ReadFile(folder / "binary"));
  ASSIGN_OR_RETURN(setup.tcp_address, ReadFile(folder / "address"));
  ASSIGN_OR_RETURN(const std::string device, ReadFile(folder / "device"));
  if (!setup.device.ParseFromString(device)) return Internal("the device's file is damaged");
  if (absl::GetFlag(FLAGS_child_partner)) return RunHandOverPartner(setup);
  ASSIGN_OR_RETURN(const Figures figures, Measure(*cases.front(), setup));
  return ChildReport(figures);
}

bool HasSide(const Case& chosen, const Setup& setup) {
  const Side side = setup.side;
  if (side == Side::kNative && setup.device.backend() == v1::BACKEND_KIND_WEBGPU) return false;
  if (side == Side::kNative && IsDirect3d(setup.device) && chosen.run != PipelinedLaunch &&
      !chosen.name.starts_with("round_trip")) {
    return false;
  }
  const auto wanted = absl::GetFlag(FLAGS_sides);
  if (!wanted.empty() && std::ranges::count(wanted, kSideNames[static_cast<size_t>(side)]) == 0)
    return false;
  if (side == Side::kPeer && absl::GetFlag(FLAGS_peer_libcuda).empty()) return false;
  // The two enums are in step.
  return static_cast<int>(chosen.sides) >= static_cast<int>(side);
}

// One side at a time: two busy contexts on one GPU would slow each other.
absl::StatusOr<Result> MeasureSides(const Case& chosen, Setup setup) {
  Result result{chosen.name, chosen.unit};
  for (size_t index = 0; index < kSideNames.size(); ++index) {
    setup.side = static_cast<Side>(index);
    if (!HasSide(chosen, setup)) continue;
    const bool apart = setup.side == Side::kPeer || setup.side == Side::kStock ||
                       (setup.side == Side::kNative && IsDirect3d(setup.device));
    const auto figures = apart ? MeasureInChild(setup, chosen.name) : Measure(chosen, setup);
    const absl::Status status =
        WithContext(figures.status(), absl::StrCat(chosen.name, ", ", kSideNames[index]));
    if (status.ok()) {
      result.sides[index] = *figures;
    } else if (setup.side == Side::kPeer) {
      // A peer need not have the whole API.
      std::cerr << "accelbench: " << status.message() << '\n';
    } else {
      return status;
    }
  }
  return result;
}

absl::StatusOr<std::string> Benchmark() {
  ASSIGN_OR_RETURN(const auto cases, ChooseCases());
  ASSIGN_OR_RETURN(const TempDir folder, TempDir::Create());
  ASSIGN_OR_RETURN(Setup setup, ReadFlags(folder.path()));
  v1::DeviceSelector selector;
  selector.set_name(absl::GetFlag(FLAGS_device));
  std::vector<std::string> flags = absl::GetFlag(FLAGS_daemon_flags);
  flags.emplace_back("--quiet");
  for (const std::string_view off_by_default : {"dummy", "webgpu"}) {
    if (selector.name().starts_with(off_by_default))
      flags.push_back(absl::StrCat("--backends=", off_by_default));
  }
  ASSIGN_OR_RETURN(const auto daemon, PrivateDaemon::Start(NeighbourProgram("acceld"), flags));
  ASSIGN_OR_RETURN(const auto matches, Client(daemon->address()).ListDevices(selector));
  if (matches.devices().empty())
    return Unavailable("there is no device \"", selector.name(),
                       "\"; `accelctl backends` says why");
  setup.device = matches.devices(0);
  if (!absl::GetFlag(FLAGS_peer_libcuda).empty() &&
      setup.device.backend() != v1::BACKEND_KIND_CUDA) {
    return InvalidArgument("--peer_libcuda needs a CUDA device, not ", setup.device.name());
  }
  setup.tcp_address = daemon->address();
  setup.local_address = daemon->local_address();
  setup.daemon = daemon->pid();
  ASSIGN_OR_RETURN(setup.binary, CounterBinary(setup.device));
  RETURN_IF_ERROR(WriteFile(folder.path() / "binary", setup.binary));
  RETURN_IF_ERROR(WriteFile(folder.path() / "address", setup.tcp_address));
  RETURN_IF_ERROR(WriteFile(folder.path() / "device", setup.device.SerializeAsString()));

  std::vector<Result> results;
  for (const Case* chosen : cases) {
    const bool has_cublas = setup.device.backend() == v1::BACKEND_KIND_CUDA &&
                            std::ranges::count(setup.device.features(), v1::FEATURE_GEMM) > 0;
    if (chosen->needs_cuda && !has_cublas) {
      std::cerr << "accelbench: skipped " << chosen->name << ", which needs CUDA and cuBLAS\n";
      continue;
    }
    auto result = MeasureSides(*chosen, setup);
    if (!result.ok() && ReasonOf(result.status()) == v1::ERROR_REASON_NO_DEVICE) {
      std::cerr << "accelbench: skipped " << result.status().message() << '\n';
      continue;
    }
    ASSIGN_OR_RETURN(results.emplace_back(), std::move(result));
  }
  return absl::GetFlag(FLAGS_json) ? ToJson(setup.device, results) : ToTable(setup.device, results);
}

}  // namespace
}  // namespace acceld::bench

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage("times the same work through a private daemon and natively");
  absl::FlagsUsageConfig usage;
  usage.contains_help_flags = [](std::string_view file) { return file.ends_with("bench/main.cc"); };
  absl::SetFlagsUsageConfig(usage);
  absl::ParseCommandLine(argc, argv);
  absl::InitializeLog();
  const bool is_child = absl::GetFlag(FLAGS_child_side) >= 0;
  if (is_child) {
    unsetenv("GRPC_EXPERIMENTS");  // NOLINT(concurrency-mt-unsafe): undoes the parent's tuning.
  } else {
    acceld::TuneProcessForSpeed();
  }
  const auto report = is_child ? acceld::bench::RunAsChild() : acceld::bench::Benchmark();
  if (!report.ok()) {
    std::cerr << "accelbench: " << report.status().message() << '\n';
    return 1;
  }
  std::cout << *report << std::flush;
  return 0;
}
