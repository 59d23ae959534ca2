// The backends that this build implements. Thread-safe.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "backends/backend.h"
#include "backends/options.h"
#include "backends/sensors.h"
#include "backends/variables.h"

namespace acceld::backend {

struct Registration {
  v1::BackendKind kind;
  // Whether it is on when the daemon is given no list of backends.
  bool on_by_default;
  // Only reads `options`; the driver is loaded on first use. Null if it was not built.
  std::unique_ptr<Driver> (*create)(Options& options);
  // A library of its runtime, if that may be too new for the host's C library. See LoaderFor.
  const char* new_library = nullptr;
  // Whether its devices are held by agents, which attach to the daemon.
  bool attaches = false;
  // What every listing of such a backend should say.
  const char* caveat = "";
};

std::span<const Registration> Registrations();

// Unimplemented for a kind that has no registration, InvalidArgument for bad options.
absl::StatusOr<std::unique_ptr<Driver>> CreateDriver(v1::BackendKind kind, Options options);

// What goes before the command of a process that uses the backend. It is empty unless the first
// installation in $ACCELD_RUNTIME_PATH that has its `new_library` also has a C library of its own.
std::vector<std::string> LoaderFor(v1::BackendKind kind);

// What each backend declares, whether or not it is enabled. Loads no driver.
std::vector<Variables> DeclaredVariables();

// Of the hardware with that UUID, through its vendor's management library, if the host has one.
std::optional<Sensors> ReadSensors(std::string_view uuid);

}  // namespace acceld::backend
