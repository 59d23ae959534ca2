#include "server/core/process/probe.h"

#include <algorithm>
#include <filesystem>
#include <future>
#include <system_error>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/api/backend_notes.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/ipc/socket.h"
#include "base/os/process.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/core/process/device_tests.h"
#include "server/core/process/torch_search.h"
#include "server/core/process/variables.h"
#include "server/protocol/control.h"

namespace acceld::worker {
namespace {

// Runs a worker for one request.
absl::StatusOr<ControlReply> RunProbe(const ProbeOptions& options, const ControlRequest& request) {
  ASSIGN_OR_RETURN(const auto sockets, PacketSocketPair());
  RETURN_IF_ERROR(SendControl(sockets.first.get(), request));
  // A request that names no driver gets none of the backends' variables.
  DriverConfig driver = request.probe();
  if (options.sandbox) driver.mutable_sandbox();
  const SpawnOptions spawn{.environment = WorkerVariables(driver)};
  ASSIGN_OR_RETURN(const ProcessOutput output,
                   RunProcess(WorkerCommand(options.program, driver), options.timeout,
                              {sockets.second.get()}, spawn));
  if (!WaitReadable(sockets.first.get(), absl::InfinitePast())) {
    return Internal("the probe ", DescribeExit(output.wait_status), " ",
                    PrintableLine(output.text, 300));
  }
  ControlReply reply;
  RETURN_IF_ERROR(ReceiveControl(sockets.first.get(), reply, kMiB));
  return reply;
}

absl::Status StatusOf(const ControlReply& reply) {
  return reply.has_error() ? FromProto(reply.error()) : absl::OkStatus();
}

void TakeSandbox(const ProbeOptions& options, const ControlReply& reply, ProbeResult& result) {
  if (!options.sandbox) {
    result.sandbox_gaps = {"it is off, so a client can run any code as the daemon's user"};
    return;
  }
  *result.driver.mutable_sandbox() = reply.sandbox();
  result.sandbox_gaps.assign(reply.sandbox_gaps().begin(), reply.sandbox_gaps().end());
  for (const std::string& path : options.private_paths) {
    std::error_code ignored;
    const std::string real =
        std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
    const auto contains_it = [&](const std::string& folder) {
      return folder == "/" || (real + "/").starts_with(folder + "/");
    };
    if (std::ranges::any_of(reply.sandbox().readable_paths(), contains_it) ||
        std::ranges::any_of(reply.sandbox().compiler_paths(), contains_it)) {
      result.sandbox_gaps.push_back(
          absl::StrCat("workers can read ", PrintableLine(path, 300),
                       "; move it away from programs, libraries and --sandbox_paths"));
    }
  }
}

absl::Status Probe(const ProbeOptions& options, ProbeResult& result) {
  ControlRequest request;
  *request.mutable_probe() = result.driver;
  if (options.sandbox) {
    request.mutable_probe()->mutable_sandbox()->mutable_readable_paths()->Assign(
        options.readable_paths.begin(), options.readable_paths.end());
  }
  const auto reply = RunProbe(options, request);
  const absl::Status status = reply.ok() ? StatusOf(*reply) : reply.status();
  if (absl::IsInvalidArgument(status))
    return WithContext(status, "backend " + NameOf(result.driver.backend()));
  if (!status.ok() || reply->devices().empty()) {
    result.wants_retry = reply.ok() && (reply->busy() || absl::IsResourceExhausted(status));
    result.reason = absl::StrCat(status.ok() ? "no devices" : status.message(),
                                 result.wants_retry ? "; the daemon will try again" : "");
    result.inconclusive = result.wants_retry || absl::IsDeadlineExceeded(status) ||
                          absl::IsInternal(status) || absl::IsResourceExhausted(status);
    return absl::OkStatus();
  }
  result.devices.assign(reply->devices().begin(), reply->devices().end());
  result.exclusive.assign(reply->exclusive().begin(), reply->exclusive().end());
  result.one_process = reply->one_process();
  for (const std::string& warning : reply->warnings())
    AddNote(result.reason, PrintableLine(warning, kKiB));
  TakeSandbox(options, *reply, result);
  return absl::OkStatus();
}

std::string DescribeTorch(const absl::StatusOr<TorchInstallation>& torch) {
  if (!torch.ok()) return std::string(torch.status().message());
  return PrintableLine(
      absl::StrCat(torch->version(), " for ", absl::StrJoin(torch->device_types(), " and "),
                   ", in ", std::filesystem::path(torch->libtorch()).parent_path().string()),
      kKiB);
}

// Lists and tests the devices of each result that has no reason yet.
absl::Status ProbeEach(const ProbeOptions& options, const EarlierSearch& earlier,
                       std::vector<ProbeResult>& results) {
  std::vector<ProbeResult*> probed;
  std::vector<std::future<absl::Status>> probes;
  for (ProbeResult& result : results) {
    const auto old = std::ranges::find(earlier.results, result.driver.backend(),
                                       [](const auto& each) { return each.driver.backend(); });
    if (earlier.only_retry && old != earlier.results.end() && !old->wants_retry) {
      result = *old;
    } else if (result.reason.empty()) {
      probed.push_back(&result);
      probes.push_back(std::async(std::launch::async, [&] { return Probe(options, result); }));
    }
  }
  absl::Status status;
  for (auto& probe : probes) status.Update(probe.get());
  if (status.ok()) TestDevices(options, earlier.results, probed);
  return status;
}

}  // namespace

absl::StatusOr<std::vector<ProbeResult>> ProbeBackends(const ProbeOptions& options,
                                                       const EarlierSearch& earlier) {
  ControlRequest list;
  list.mutable_list();
  if (options.sandbox) {
    list.mutable_list()->mutable_sandbox()->mutable_readable_paths()->Assign(
        options.readable_paths.begin(), options.readable_paths.end());
  }
  ASSIGN_OR_RETURN(const ControlReply implemented, RunProbe(options, list));

  const absl::StatusOr<TorchInstallation> torch = FindTorch(options.torch);
  std::vector<ProbeResult> results;
  for (const ControlReply::Implemented& entry : implemented.backends()) {
    ProbeResult& result = results.emplace_back();
    result.driver.set_backend(entry.backend());
    *result.driver.mutable_loader() = entry.loader();
    *result.driver.mutable_variables() = implemented.variables();
    if (torch.ok()) *result.driver.mutable_torch() = *torch;
    if (const auto set = options.backend_options.find(entry.backend());
        set != options.backend_options.end()) {
      result.driver.mutable_options()->insert(set->second.begin(), set->second.end());
    }
    result.attaches = entry.attaches();
    if (result.attaches) {
      result.reason = "not attached; see `accelctl attach --help`";
      if (!entry.caveat().empty()) AddNote(result.reason, entry.caveat());
    } else if (options.backends ? std::ranges::count(*options.backends, entry.backend()) == 0
                                : !entry.on_by_default()) {
      result.reason = "not enabled; name it in --backends";
    }
  }
  RETURN_IF_ERROR(ProbeEach(options, earlier, results));

  for (int kind = 1; kind <= v1::BackendKind_MAX; ++kind) {
    const auto is_kind = [&](const ProbeResult& result) { return result.driver.backend() == kind; };
    if (std::ranges::any_of(results, is_kind)) continue;
    results.push_back({.reason = "not in this build"});
    results.back().driver.set_backend(static_cast<v1::BackendKind>(kind));
  }
  results.push_back({.reason = DescribeTorch(torch)});
  if (options.sandbox) *results.back().driver.mutable_sandbox() = implemented.sandbox();
  return results;
}

absl::StatusOr<ProbeResult> ProbeAgent(const ProbeOptions& options, const DriverConfig& driver) {
  ProbeResult result{.driver = driver};
  RETURN_IF_ERROR(Probe(options, result));
  if (result.devices.empty()) return Unavailable(result.reason);
  return result;
}

absl::StatusOr<SensorReadings> ReadSensors(const ProbeOptions& options,
                                           const std::vector<std::string>& uuids) {
  ControlRequest request;
  request.mutable_read_sensors()->mutable_uuids()->Assign(uuids.begin(), uuids.end());
  ASSIGN_OR_RETURN(const ControlReply reply, RunProbe(options, request));
  return SensorReadings(reply.sensors().begin(), reply.sensors().end());
}

}  // namespace acceld::worker
