#include "backends/attached/device.h"

#include "backends/attached/protocol.h"
#include "backends/attached/queue.h"
#include "backends/host/device.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::attached {

absl::Status AgentDevice::Start() {
  const v1::ProgramSource source = MoverSource();
  ASSIGN_OR_RETURN(mover_, Load(source, {source.code()}));
  recorder_.emplace(connection_, *this, *mover_, info_.limits().storage_offset_alignment());
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Buffer>> AgentDevice::Allocate(uint64_t size, v1::MemoryType type) {
  if (type != v1::MEMORY_TYPE_DEVICE_LOCAL) return host::AllocateUnreachable(size);
  auto buffer = std::make_unique<InAgent<Buffer>>(connection_,
                                                  Buffer::Properties{.size = size, .zeroed = true});
  ASSIGN_OR_RETURN(const Answer answer,
                   buffer->remote().Create(agent::Request::kCreateBuffer, size));
  RETURN_IF_ERROR(answer.status(size));
  return buffer;
}

absl::StatusOr<std::unique_ptr<Queue>> AgentDevice::CreateQueue() {
  if (!recorder_) return Internal("the device has not been started");
  return std::make_unique<AgentQueue>(connection_, *recorder_);
}

AgentDriver::AgentDriver(Options& options) {
  options.Read("description", description_);
  options.Read("owner", identity_.owner);
  options.Read("slot", identity_.slot);
}

absl::StatusOr<std::vector<v1::Device>> AgentDriver::Enumerate() {
  if (description_.empty()) return Unavailable("no agent has attached");
  ASSIGN_OR_RETURN(const v1::Device claimed, ParseDescription(description_));
  ASSIGN_OR_RETURN(v1::Device device, Describe(claimed, identity_));
  Complete(claimed, device);
  return std::vector{std::move(device)};
}

absl::StatusOr<std::unique_ptr<Device>> AgentDriver::Open(uint32_t /*index*/) {
  ASSIGN_OR_RETURN(std::vector<v1::Device> devices, Enumerate());
  std::unique_ptr<AgentDevice> device = MakeDevice(std::move(socket_), std::move(devices[0]));
  RETURN_IF_ERROR(device->Start());
  return device;
}

}  // namespace acceld::backend::attached
