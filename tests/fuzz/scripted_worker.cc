// A worker that does nothing but send each Script that it is asked to load.
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "base/ipc/ring_channel.h"
#include "base/ipc/shared_memory.h"
#include "base/os/file.h"
#include "server/protocol/control.h"
#include "server/protocol/control.pb.h"
#include "server/protocol/wire.h"
#include "tests/fuzz/scenario.pb.h"

namespace acceld::fuzz {
namespace {

void SendScript(Script script, uint64_t id, RingChannel& channel) {
  std::string messages;
  for (const Script::Reply& reply : script.replies()) {
    const std::string_view words(reinterpret_cast<const char*>(reply.words().data()),
                                 reply.words().size() * sizeof(uint64_t));
    AppendMessage(messages, reply.type(), words, reply.error().SerializeAsString());
  }
  channel.Send(messages);
  if (script.answer().id() == 0) script.mutable_answer()->set_id(id);
  worker::SendReply(worker::kControlFd, script.answer()).IgnoreError();
  if (script.has_extra()) worker::SendReply(worker::kControlFd, script.extra()).IgnoreError();
}

}  // namespace
}  // namespace acceld::fuzz

int main() {
  namespace worker = acceld::worker;
  using acceld::RingChannel;
  RingChannel channel(
      *acceld::SharedMemory::Attach(acceld::Fd(worker::kRingsFd), RingChannel::kMemorySize),
      acceld::Fd(worker::kDoorbellFd), RingChannel::Side::kPeer, acceld::wire::kMaxRequestBytes);
  for (worker::ControlRequest request;
       worker::ReceiveControl(worker::kControlFd, request, SIZE_MAX).ok();) {
    acceld::fuzz::Script script;
    (void)script.ParseFromString(request.load().source().code());
    acceld::fuzz::SendScript(std::move(script), request.id(), channel);
  }
}
