// The C++ client of acceld; this header brings in all of it. Handles are cheap to copy and
// thread-safe. docs/cpp.md has an example.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "acceld/buffer.h"
#include "acceld/device.h"
#include "acceld/program_files.h"  // IWYU pragma: export
#include "acceld/sync_point.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "acceld/v1/session.pb.h"
#include "acceld/v1/timing.pb.h"
#include "base/api/errors.h"  // IWYU pragma: keep

namespace acceld {
namespace internal {
class Cluster;
struct SessionState;
}  // namespace internal

// What is empty comes from the environment variable beside it.
struct Credentials {
  // A bearer token. $ACCELD_TOKEN.
  std::string token;
  // These PEM files are for a "tls:" address. The authority that signed the daemon's certificate,
  // if the system does not trust it. $ACCELD_TLS_CA.
  std::string ca_file;
  // The client's own. $ACCELD_TLS_CERTIFICATE and $ACCELD_TLS_KEY.
  std::string certificate_file;
  std::string key_file;
};

struct SessionOptions {
  // A label for listings.
  std::string name;
  // The library renews it in the background. Unset for the daemon's default.
  std::optional<absl::Duration> lease;
  // How long it tries to reconnect after a broken connection before everything fails with
  // UNAVAILABLE. If it is unset, a call fails after the lease, or after 30 minutes in a restart,
  // but later ones may succeed for as long as the daemon keeps the session.
  std::optional<absl::Duration> reconnect_timeout;
  // The session ends instead of being parked, when its lease expires or the daemon restarts.
  bool ephemeral = false;
  // Up to its tenant's limit. Unspecified for normal, or that limit if it is lower.
  v1::Priority priority = v1::PRIORITY_UNSPECIFIED;
  // Caps on the session's own memory.
  std::optional<uint64_t> soft_limit_bytes;
  std::optional<uint64_t> hard_limit_bytes;
  // The most commands in a batch. 1 sends each at once.
  uint32_t max_batch_commands = 256;
  // Over a Unix socket, commands and mappings go through shared memory where they can.
  bool shared_memory = true;
  // With any of these, the session opens only on a daemon that has such a device, with that much
  // free memory; OpenDevice then gives that device for "auto" and for this name.
  std::string device;
  v1::DeviceRequirements requirements;
  uint64_t min_free_bytes = 0;
};

using NamedBuffers = std::map<std::string, Buffer>;

// It stays open while any handle to it, or to anything in it, exists.
class Session {
 public:
  uint64_t id() const;
  // Of the daemon that it is on.
  const std::string& address() const;

  // "cuda:0", "vulkan", a UUID or "auto". After a device is lost, this opens it afresh.
  absl::StatusOr<Device> OpenDevice(std::string_view name = "auto",
                                    const v1::DeviceRequirements& requirements = {}) const;
  absl::StatusOr<Gate> CreateGate(absl::Duration timeout = absl::Seconds(60)) const;
  // Its live buffers and bytes, devices and budget.
  absl::StatusOr<v1::SessionInfo> Describe() const;

  // Writes the buffers to a file on this machine, once the work that uses them has ended. The file
  // is replaced whole or not at all.
  absl::Status Save(const std::filesystem::path& path, const NamedBuffers& buffers) const;
  // New buffers with what any session of any daemon has saved, on `device` or else on the devices
  // of the same names. A damaged file gives DATA_LOSS, and no buffers.
  absl::StatusOr<NamedBuffers> Restore(const std::filesystem::path& path,
                                       const std::optional<Device>& device = {}) const;

  // Sends the commands batched so far.
  absl::Status Flush() const;
  // Waits for all work, and returns the first error that has not been returned yet.
  absl::Status Synchronize(absl::Duration timeout = kDefaultTimeout) const;
  // Abandons unfinished work and frees everything, for every copy of the handle.
  absl::Status Close() const;

 private:
  friend struct internal::Access;
  explicit Session(std::shared_ptr<internal::SessionState> state) : state_(std::move(state)) {}

  std::shared_ptr<internal::SessionState> state_;
};

// Its callback runs on a thread of its own until this is destroyed, which must not happen inside
// the callback.
class Watch {
 public:
  virtual ~Watch() = default;
  // Why the daemon ended it, if that happens within `timeout`.
  virtual std::optional<absl::Status> AwaitEnd(absl::Duration timeout) = 0;
};

// One daemon or several, and the calls that need no session.
class Client {
 public:
  // "host:port", "tls:host:port" or "unix:path". Empty means $ACCELD_ADDRESS, or else
  // 127.0.0.1:7420. It connects on first use, and that is also when bad credentials are an error.
  // A list with commas, or a name with several addresses, stands for all those daemons.
  explicit Client(std::string_view address = {}, const Credentials& credentials = {});

  std::string address() const;
  // One for each daemon that answers. The calls down to OpenSession fail if there are several.
  absl::StatusOr<std::vector<Client>> Daemons() const;

  absl::StatusOr<v1::ServerInfo> GetServerInfo() const;
  absl::StatusOr<v1::ListBackendsResponse> ListBackends() const;
  absl::StatusOr<v1::ListDevicesResponse> ListDevices() const;
  // Only the matches, best first.
  absl::StatusOr<v1::ListDevicesResponse> ListDevices(const v1::DeviceSelector& selector) const;
  absl::StatusOr<v1::ListBudgetsResponse> ListBudgets() const;
  absl::StatusOr<v1::ListSessionsResponse> ListSessions() const;
  // By its id in that listing. Only an admin may end another tenant's.
  absl::Status EndSession(uint64_t id) const;
  // Lets one browser or Metal agent attach its devices, for this client's tenant.
  absl::StatusOr<v1::AttachToken> CreateAttachToken() const;
  // Translates Slang to the code of a target.
  absl::StatusOr<v1::CompileResponse> Compile(const v1::CompileRequest& request) const;
  // These two return once they are watching.
  absl::StatusOr<std::unique_ptr<Watch>> WatchPressure(
      std::function<void(const v1::PressureEvent&)> on_event) const;
  // It ends, with OK, when the session does.
  absl::StatusOr<std::unique_ptr<Watch>> TraceSession(
      const v1::TraceSessionRequest& request,
      std::function<void(const v1::TraceSessionResponse&)> on_event) const;

  // Of several daemons, on the one with the best device and the most free memory.
  absl::StatusOr<Session> OpenSession(const SessionOptions& options = {}) const;

 private:
  explicit Client(std::shared_ptr<internal::Cluster> cluster) : cluster_(std::move(cluster)) {}

  std::shared_ptr<internal::Cluster> cluster_;
};

inline absl::StatusOr<Session> Connect(std::string_view address = {},
                                       const SessionOptions& options = {},
                                       const Credentials& credentials = {}) {
  return Client(address, credentials).OpenSession(options);
}

// Halves round trips and doubles transfer rates, by changing gRPC's and malloc's settings for the
// whole process. So it is the program's choice: call it first in main, before any thread starts.
void TuneProcessForSpeed();

}  // namespace acceld
