#include "server/core/handlers/buffer_queries.h"

#include <fcntl.h>

#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "acceld/v1/command.pb.h"
#include "base/api/errors.h"
#include "base/status_macros.h"
#include "server/core/model/device.h"
#include "server/core/session/memory_waits.h"
#include "server/core/session/worker_requests.h"
#include "server/protocol/wire.h"

namespace acceld::core {
namespace {

// For a buffer that swapping could move until it was exposed. If it is on the host, it gets its
// address when it comes back.
absl::Status AwaitAddress(Session::Lock& state, const std::shared_ptr<Buffer>& buffer,
                          const Call& call) {
  const Device& device = *buffer->device;
  for (int attempt = 0; buffer->address == 0 && attempt < 2; ++attempt) {
    if (attempt > 0) {
      ASSIGN_OR_RETURN(const auto granted, AwaitCapacity(state, device.info(), {}, call));
      if (granted != nullptr && granted->refusal)
        return device.Locate(granted->refusal->ToError("bring the buffer back from the host"));
    }
    if (buffer->freed) return UnknownObject("buffer ", buffer->id, " has been freed");
    if (buffer->state == Buffer::State::kConfirmed) buffer->state = Buffer::State::kSent;
    RETURN_IF_ERROR(ConfirmAllocation(state, buffer, call));
  }
  return absl::OkStatus();
}

}  // namespace

v1::BufferInfo Describe(const Buffer& buffer) {
  v1::BufferInfo info;
  info.set_id(static_cast<uint64_t>(buffer.id));
  info.set_device(static_cast<uint64_t>(buffer.device->id()));
  info.set_size(buffer.size);
  info.set_charged_bytes(buffer.charged);
  info.set_memory_type(buffer.memory_type);
  if (buffer.image) *info.mutable_image() = buffer.image->Describe();
  for (int usage = 1; usage <= v1::BufferUsage_MAX; ++usage) {
    if (buffer.HasUsage(static_cast<v1::BufferUsage>(usage))) {
      info.add_usage(static_cast<v1::BufferUsage>(usage));
    }
  }
  return info;
}

void ExposeAddress(Buffer& buffer) {
  buffer.address_read = true;
  if (!std::exchange(buffer.address_taken, true) && !buffer.freed && !buffer.shared)
    buffer.device->worker().Send(wire::Expose{buffer.id});
}

absl::StatusOr<v1::BufferInfo> GetBuffer(Session& session, const v1::GetBufferRequest& request,
                                         const Call& call) {
  Session::Lock state(session);
  ASSIGN_OR_RETURN(const auto buffer, state->Find<Buffer>(request.buffer()));
  const Device& device = *buffer->device;
  if (request.with_address() && buffer->image)
    return device.Locate(InvalidArgument("image ", buffer->id, " has no address"));
  if (request.with_address() && !device.info().device_addresses()) {
    return device.Locate(Unsupported("buffers have no addresses"));
  }
  if (request.with_address() && buffer->shared != nullptr && !buffer->imported) {
    return device.Locate(Unsupported("buffer ", buffer->id,
                                     " is shared, and a kernel could change ",
                                     "it through its address; pass it as an argument, or copy it"));
  }
  RETURN_IF_ERROR(ConfirmAllocation(state, buffer, call));
  v1::BufferInfo info = Describe(*buffer);
  if (request.with_address()) {
    ExposeAddress(*buffer);
    RETURN_IF_ERROR(AwaitAddress(state, buffer, call));
    info.set_address(buffer->address);
  }
  return info;
}

absl::StatusOr<SharedRange> ShareMapping(Session& session, uint64_t id, const Call& call) {
  Session::Lock state(session);
  ASSIGN_OR_RETURN(const auto found, state->Find<Mapping>(id));
  const Mapping& mapping = *found;
  RETURN_IF_ERROR(ConfirmAllocation(state, mapping.buffer, call));
  const Buffer& buffer = *mapping.buffer;
  if (buffer.shared_offset == wire::kNotShared)
    return Unsupported("the buffer is not in shared memory");
  Fd memory(fcntl(buffer.device->worker().bulk()->mappable_fd(), F_DUPFD_CLOEXEC, 0));
  if (!memory.valid()) return SystemError("fcntl");
  return SharedRange{std::move(memory), buffer.shared_offset + mapping.offset};
}

}  // namespace acceld::core
