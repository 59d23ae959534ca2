// What every attached device has: memory and queues. A backend adds its language.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/attached/connection.h"
#include "backends/attached/description.h"
#include "backends/attached/recorder.h"
#include "backends/backend.h"
#include "backends/discovery.h"
#include "backends/options.h"
#include "base/os/file.h"

namespace acceld::backend::attached {

class AgentDevice : public Device {
 public:
  AgentDevice(Fd socket, v1::Device info)
      : info_(std::move(info)), connection_(std::move(socket)) {}

  // Loads the kernel that a host::WordStager needs.
  absl::Status Start();

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(uint64_t size, v1::MemoryType type) final;
  absl::StatusOr<std::unique_ptr<Queue>> CreateQueue() final;

 protected:
  virtual v1::ProgramSource MoverSource() const = 0;

  const v1::Device& info() const { return info_; }
  Connection& connection() { return connection_; }

 private:
  const v1::Device info_;
  Connection connection_;
  std::unique_ptr<Program> mover_;
  std::optional<Recorder> recorder_;
};

class AgentDriver : public Driver, public AgentUser {
 public:
  explicit AgentDriver(Options& options);

  void UseSocket(Fd socket) final { socket_ = std::move(socket); }
  absl::StatusOr<std::vector<v1::Device>> Enumerate() final;
  absl::StatusOr<std::unique_ptr<Device>> Open(uint32_t index) final;

 protected:
  // Adds what the backend has, of that which the agent has claimed.
  virtual void Complete(const v1::Device& claimed, v1::Device& device) const = 0;
  virtual std::unique_ptr<AgentDevice> MakeDevice(Fd socket, v1::Device info) const = 0;

 private:
  std::string description_;
  Identity identity_;
  Fd socket_;
};

}  // namespace acceld::backend::attached
