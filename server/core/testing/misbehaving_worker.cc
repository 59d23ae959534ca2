// A worker for tests that answers its first allocation with nonsense, chosen by the size.
#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "base/bytes.h"
#include "base/ipc/ring_channel.h"
#include "base/ipc/shared_memory.h"
#include "base/ipc/socket.h"
#include "base/os/file.h"
#include "server/protocol/control.h"
#include "server/protocol/control.pb.h"
#include "server/protocol/wire.h"
#include "tests/support/fixtures.h"

namespace acceld::worker {
namespace {

std::string Nonsense(uint64_t number) {
  std::string messages;
  const Pipe pipe = *Pipe::Create();
  switch (number) {
    case 1:
      wire::Append(messages, wire::Progress{{wire::kTransferQueue, 99}});
      break;
    case 2:
      wire::Append(messages, wire::Failed{{TimelineId{5}, 1}});
      break;
    case 3:
      wire::Append(messages,
                   wire::Memory{.frees = 3, .overheads = {{{}, {UINT64_MAX, UINT64_MAX}}}});
      break;
    case 4:
      wire::Append(messages, wire::Allocated{BufferId{7}, UINT64_MAX, 0});
      break;
    case 5:
      wire::Append(messages, wire::AllocationFailed{BufferId{7}});
      break;
    case 6:
      AppendMessage(messages, static_cast<uint32_t>(wire::Type::kProgress),
                    std::string_view("short"));
      break;
    case 7:  // Reading this descriptor would block for ever.
      SendPacket(kControlFd, "m", std::array{pipe.read.get(), pipe.write.get()}).IgnoreError();
      break;
    case 8: {
      // Without an id it could pass for a measurement that the watchdog has just asked for.
      ControlReply unasked;
      unasked.set_id(1);
      SendControl(kControlFd, unasked).IgnoreError();
      break;
    }
    case 9:
      wire::Append(messages, wire::Timed{{wire::kTransferQueue, 1}, INT64_MAX, INT64_MIN});
      break;
    case 10:
      wire::Append(messages, wire::ReadResult{{wire::kTransferQueue, 1}}, std::string_view("data"));
      break;
    default:
      messages = test::RandomBytes(1000, number);
  }
  return messages;
}

}  // namespace
}  // namespace acceld::worker

int main() {
  namespace wire = acceld::wire;
  namespace worker = acceld::worker;
  using acceld::RingChannel;
  RingChannel channel(
      *acceld::SharedMemory::Attach(acceld::Fd(worker::kRingsFd), RingChannel::kMemorySize),
      acceld::Fd(worker::kDoorbellFd), RingChannel::Side::kPeer, wire::kMaxRequestBytes);
  worker::SendControl(worker::kControlFd, worker::ControlReply()).IgnoreError();
  const auto answer = [&](uint32_t type, std::string_view body) {
    const auto request = acceld::ReadAt<wire::Allocate>(body, 0);
    if (request && type == static_cast<uint32_t>(wire::Type::kAllocate))
      channel.Send(worker::Nonsense(request->size / 4));
    return absl::OkStatus();
  };
  while (channel.Receive(answer).ok() && channel.Sleep({})) {
  }
}
