#include "server/rpc/shared_memory/server.h"

#include <array>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "base/api/errors.h"
#include "base/bytes.h"
#include "base/clock.h"
#include "base/crypto.h"
#include "base/ipc/shared_memory_transport.h"
#include "base/ipc/socket.h"
#include "base/os/process.h"
#include "base/status_macros.h"
#include "server/core/handlers/buffer_queries.h"
#include "server/core/session/session.h"
#include "server/core/tenancy/tenants.h"
#include "server/core/util/call.h"
#include "server/rpc/shared_memory/commands.h"
#include "server/rpc/shared_memory/native.h"
#include "server/rpc/shared_memory/transfer.h"

namespace acceld::rpc {
namespace {

absl::Status ServeMapping(core::Session& session, uint64_t mapping, const Fd& socket) {
  RETURN_IF_ERROR(session.BeginCall());
  const absl::Cleanup end_call = [&] { session.EndCall(); };
  // The client has nothing more to say, so anything at all means that it has gone.
  const core::Call call =
      session.Interruptible({[&] { return WaitReadable(socket.get(), absl::InfinitePast()); }});
  ASSIGN_OR_RETURN(const core::SharedRange range, core::ShareMapping(session, mapping, call));
  return SendPacket(socket.get(), BytesOf(shm::Answer{range.offset}),
                    std::array{range.memory.get()});
}

}  // namespace

void SharedMemoryServer::Accept(Fd socket) {
  // Hanging up is the whole of a refusal: gRPC will give the client the reason.
  const std::string name = absl::StrCat("shm:", socket.get());
  if (!connections_.Add(name, socket, Peer::OfUnixSocket(socket.get()), /*reserve_name=*/false))
    return;
  // It is its connection's only call, so it ends with that.
  auto call = std::make_unique<Connections::Call>(connections_, name, [] {});
  if (!call->CountAsUnauthenticated()) return;
  threads_
      .Start([this, call = std::move(call), socket = std::move(socket)]() mutable {
        Serve(*call, std::move(socket)).IgnoreError();
      })
      .IgnoreError();
}

absl::Status SharedMemoryServer::Serve(Connections::Call& call, Fd socket) {
  WaitReadable(socket.get(), MonotonicNow() + shm::kGreetingTime);
  ASSIGN_OR_RETURN(Packet packet, ReceivePacket(socket.get()));
  packet.descriptors.clear();
  const std::string& greeting = packet.bytes;
  const auto request = ReadAt<shm::Request>(greeting, 0);
  if (!request || request->version != shm::kVersion) return Unsupported("another version");
  const std::pair<std::string, std::string> tokens =
      absl::StrSplit(greeting.substr(sizeof(shm::Request)), absl::MaxSplits(' ', 1));
  ASSIGN_OR_RETURN(
      const core::Caller caller,
      call.Authenticate({.token_sha256 = tokens.second.empty() ? "" : Sha256(tokens.second)}));
  ASSIGN_OR_RETURN(const auto session, core_.sessions().Find(caller, tokens.first));
  switch (request->purpose) {
    case shm::Purpose::kCommands:
      return ServeCommands(session, std::move(socket));
    case shm::Purpose::kMapping: {
      ASSIGN_OR_RETURN(const auto permit, caller.tenant->TakeCall());
      return ServeMapping(*session, request->mapping, socket);
    }
    case shm::Purpose::kTransfer:
      return ServeTransfer(*session, socket, observer_);
    case shm::Purpose::kNative: {
      ASSIGN_OR_RETURN(const auto permit, caller.tenant->TakeCall());
      return ServeNative(*session, socket);
    }
  }
  return Unsupported("another purpose");
}

}  // namespace acceld::rpc
