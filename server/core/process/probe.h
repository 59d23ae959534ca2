// Finds and tests the host's devices through short-lived workers, so that the daemon loads no
// driver, and a driver that crashes or hangs hides only its own backend.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "acceld/v1/device.pb.h"
#include "server/core/link/link.h"
#include "server/protocol/control.pb.h"

namespace acceld::worker {

struct ProbeOptions {
  std::string program;
  // Unset for those that are on by default.
  std::optional<std::vector<v1::BackendKind>> backends;
  std::map<v1::BackendKind, std::map<std::string, std::string>> backend_options;
  bool sandbox = true;
  // What workers may read beside what their drivers need, and what they must not be able to.
  std::vector<std::string> readable_paths;
  std::vector<std::string> private_paths;
  // As FindTorch takes it.
  std::string torch = "auto";
  absl::Duration timeout = absl::Seconds(30);
  // Without it, only the software devices that may cut loops short are tested.
  bool test_devices = true;
};

struct ProbeResult {
  // Whether only one process can have that device open.
  bool IsExclusive(size_t index) const {
    return one_process || (index < exclusive.size() && exclusive[index]);
  }

  DriverConfig driver;
  // Why there are no devices, or why some are not served, and warnings. Each has a line. The result
  // without a kind says which PyTorch was found, or why none was.
  std::string reason;
  // One that is not served is empty.
  std::vector<v1::Device> devices;
  // What its workers' sandbox lacks.
  std::vector<std::string> sandbox_gaps;
  // Whether the probe failed without saying that there are no devices, as when it hung or crashed.
  bool inconclusive = false;
  // By index. These two may be shorter than `devices`.
  std::vector<bool> exclusive;
  std::vector<bool> passed_test;
  // Whether a process that opens one of the devices takes all of them.
  bool one_process = false;
  // Whether a device is missing for a reason that may pass.
  bool wants_retry = false;
  // Whether a device is there, but does not work as it should.
  bool failed_test = false;
  // Whether the backend's devices come from agents, so that no search finds any.
  bool attaches = false;
  // Set in the result for one agent's device.
  std::shared_ptr<Agent> agent = nullptr;
};

// What is known before a search.
struct EarlierSearch {
  // A device that passed its test then, and has not changed, is not tested again.
  std::span<const ProbeResult> results;
  // Keeps each of those results that does not want a retry.
  bool only_retry = false;
};

// One result for every kind, in order of preference. The last has no kind, and is for a worker
// without a device. Fails if the worker program cannot be run, or a backend refuses its options.
absl::StatusOr<std::vector<ProbeResult>> ProbeBackends(const ProbeOptions& options,
                                                       const EarlierSearch& earlier = {});

// Has a worker check what an agent says of its device, which is among the options of `driver`.
absl::StatusOr<ProbeResult> ProbeAgent(const ProbeOptions& options, const DriverConfig& driver);

using SensorReadings = std::map<std::string, Sensors>;

// By UUID, for those of `uuids` that have sensors.
absl::StatusOr<SensorReadings> ReadSensors(const ProbeOptions& options,
                                           const std::vector<std::string>& uuids);

}  // namespace acceld::worker
