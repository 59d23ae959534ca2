#include "server/rpc/lane_server.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>

#include "absl/cleanup/cleanup.h"
#include "absl/log/log.h"
#include "absl/time/clock.h"
#include "base/local_lane.h"
#include "base/status_macros.h"
#include "server/core/buffer_queries.h"
#include "server/rpc/command_lane.h"

namespace acceld::rpc {
namespace {

constexpr int kMaxStrangers = 256;
constexpr int kGreetingMillis = 2000;

absl::Status ServeMapping(core::Session& session, uint64_t mapping, const Fd& socket) {
  RETURN_IF_ERROR(session.BeginCall());
  const absl::Cleanup end_call = [&] { session.EndCall(); };
  // The client has nothing more to say, so anything at all means that it has gone.
  const core::Call call{[&] { return WaitReadable(socket.get(), absl::InfinitePast()); }};
  ASSIGN_OR_RETURN(const core::SharedRange range, core::ShareMapping(session, mapping, call));
  return SendPacket(socket.get(), BytesOf(lane::Answer{range.offset}),
                    std::array{range.memory.get()});
}

}  // namespace

absl::StatusOr<std::unique_ptr<LaneServer>> LaneServer::Start(
    core::Core& core, const std::vector<std::string>& addresses) {
  ASSIGN_OR_RETURN(Waker stopping, Waker::Create());
  auto server = std::make_unique<LaneServer>(core, std::move(stopping));
  for (const std::string& address : addresses) {
    if (lane::SocketPath(address).empty()) continue;
    std::string path = lane::LanePath(lane::SocketPath(address));
    auto listener = ListenForPackets(path);
    if (listener.ok()) {
      server->listeners_.emplace_back(std::move(path), *std::move(listener));
    } else {
      LOG(WARNING) << address << " has no shared-memory lane: " << listener.status().message();
    }
  }
  RETURN_IF_ERROR(server->threads_.Start([self = server.get()] { self->AcceptAll(); }));
  return server;
}

LaneServer::~LaneServer() {
  for (const auto& [path, listener] : listeners_) unlink(path.c_str());
  stopping_.Wake();
  threads_.Join();
}

void LaneServer::AcceptAll() {
  std::vector<pollfd> watched = {{stopping_.fd(), POLLIN}};
  for (const auto& [path, listener] : listeners_) watched.push_back({listener.get(), POLLIN});
  while (poll(watched.data(), watched.size(), -1) < 0 || watched[0].revents == 0) {
    for (const pollfd& listener : std::span(watched).subspan(1)) {
      if (listener.revents == 0) continue;
      Fd socket(accept4(listener.fd, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
      // Without descriptors the listener stays ready, and this loop would spin.
      if (!socket.valid()) absl::SleepFor(absl::Milliseconds(10));
      if (!socket.valid() || strangers_ >= kMaxStrangers) continue;
      ++strangers_;
      // Hanging up is the whole of a refusal: gRPC will give the client the reason.
      const absl::Status started = threads_.Start(
          [this, socket = std::move(socket)]() mutable { Serve(std::move(socket)).IgnoreError(); });
      if (!started.ok()) --strangers_;
    }
  }
}

absl::Status LaneServer::Serve(Fd socket) {
  std::array<pollfd, 2> watched = {{{socket.get(), POLLIN}, {stopping_.fd(), POLLIN}}};
  poll(watched.data(), watched.size(), kGreetingMillis);
  --strangers_;
  ASSIGN_OR_RETURN(Packet packet, ReceivePacket(socket.get()));
  packet.descriptors.clear();
  const std::string& greeting = packet.bytes;
  const auto request = ReadAt<lane::Request>(greeting, 0);
  if (!request || request->version != lane::kVersion) return Unsupported("another version");
  ASSIGN_OR_RETURN(const auto session, core_.FindSession(greeting.substr(sizeof(lane::Request))));
  switch (request->purpose) {
    case lane::Purpose::kCommands:
      return ServeCommands(session, std::move(socket));
    case lane::Purpose::kMapping:
      return ServeMapping(*session, request->mapping, socket);
  }
  return Unsupported("another purpose");
}

}  // namespace acceld::rpc
