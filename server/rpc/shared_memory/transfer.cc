#include "server/rpc/shared_memory/transfer.h"

#include <poll.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "acceld/v1/error.pb.h"
#include "acceld/v1/session.pb.h"
#include "base/api/errors.h"
#include "base/bytes.h"
#include "base/clock.h"
#include "base/ipc/ring_channel.h"
#include "base/ipc/shared_memory_transport.h"
#include "base/ipc/socket.h"
#include "base/os/process.h"
#include "base/status_macros.h"
#include "server/core/handlers/waits.h"
#include "server/core/model/staging.h"
#include "server/core/session/session_state.h"
#include "server/core/transfer/transfers.h"
#include "server/core/util/call.h"

namespace acceld::rpc {
namespace {

using core::Staging;

// One transfer's slots: enough for several of the client's threads.
constexpr size_t kMaxSlots = 12;
// Of those, the ones that a write lends at once.
constexpr size_t kMaxSlotsToFill = 8;
// A client can stall with its slots, so a transfer takes the last few only if it has no other.
constexpr size_t kReservedSlots = 4;

bool HangsUpWithin(const Fd& socket, absl::Duration time) {
  pollfd entry{.fd = socket.get(), .events = POLLRDHUP};
  return poll(&entry, 1, static_cast<int>(absl::ToInt64Milliseconds(time))) > 0;
}

absl::Status ClientGone() {
  return MakeError(v1::ERROR_REASON_CANCELLED, "the call was cancelled");
}

absl::Status SendEnd(const Fd& socket, const absl::Status& outcome) {
  std::string packet;
  shm::Frame(shm::kEnd, outcome.ok() ? v1::Error() : ToProto(outcome), packet);
  return SendPacket(socket.get(), packet);
}

// It waits for a slot only while the client has none of its own, or two transfers could wait for
// each other.
class SlotTransfer : public core::Transfer {
 public:
  SlotTransfer(core::Session& session, const core::Call& call, Staging::Direction direction,
               const Fd& socket)
      : Transfer(session, call, direction), socket_(socket) {}
  using Transfer::Open;

  // Even after an error, it returns only once the device has ended the chunks that it was given.
  absl::Status Write() {
    const absl::Status status = WriteChunks();
    if (!in_flight_.empty()) {
      core::Session::Lock state(session_);
      state.Await(core::Call(), [&] { return in_flight_.back().points.back().ended(); })
          .IgnoreError();
    }
    return status;
  }

  absl::Status Read() {
    while (remaining() > 0 || !in_flight_.empty() || has_lent_slots()) {
      RETURN_IF_ERROR(TakeReturns(/*wait=*/in_flight_.empty() && has_lent_slots()));
      while (has_lent_slots() && lent_.front().returned) lent_.pop_front();
      while (remaining() > 0 && in_flight_.size() + lent_.size() < kMaxSlots) {
        ASSIGN_OR_RETURN(auto slot, TakeSlot(/*wait=*/in_flight_.empty() && !has_lent_slots()));
        if (slot == nullptr) break;
        RETURN_IF_ERROR(Submit(std::move(slot), std::min(remaining(), Staging::kSlotBytes)));
      }
      if (in_flight_.empty()) continue;
      ASSIGN_OR_RETURN(Chunk chunk, Retire());
      RETURN_IF_ERROR(Lend(std::move(chunk.slot), chunk.size));
    }
    return absl::OkStatus();
  }

  bool has_lent_slots() const { return !lent_.empty(); }

  // After an error. Until then the client may still be copying, so no other transfer can have the
  // slots.
  void AwaitHangUp() {
    while (CheckSession().ok() && !HangsUpWithin(socket_, core::Call::kCheckInterval)) {
    }
  }

 private:
  struct LentSlot {
    shm::Slot place;
    std::shared_ptr<const Staging::Slot> slot;
    bool returned = false;
  };

  absl::Status WriteChunks() {
    const uint64_t size = remaining();
    while (remaining() > 0) {
      while (lent_bytes_ < size && lent_.size() < kMaxSlotsToFill) {
        ASSIGN_OR_RETURN(auto slot, TakeSlot(/*wait=*/!has_lent_slots()));
        if (slot == nullptr) break;
        RETURN_IF_ERROR(Lend(std::move(slot), std::min(size - lent_bytes_, Staging::kSlotBytes)));
      }
      RETURN_IF_ERROR(TakeReturns(/*wait=*/true));
      RETURN_IF_ERROR(call_.Check());
      for (; has_lent_slots() && lent_.front().returned; lent_.pop_front()) {
        RETURN_IF_ERROR(Submit(lent_.front().slot, lent_.front().place.size));
      }
      while (in_flight_.size() > kMaxSlots - kMaxSlotsToFill) RETURN_IF_ERROR(Retire().status());
    }
    while (!in_flight_.empty()) RETURN_IF_ERROR(Retire().status());
    return absl::OkStatus();
  }

  // Unless it is to `wait`, it gives null if few are free.
  absl::StatusOr<std::shared_ptr<const Staging::Slot>> TakeSlot(bool wait) {
    if (wait) return staging_->Take(direction_, call_);
    return staging_->TryTake(direction_, absl::ZeroDuration(), kReservedSlots);
  }

  absl::Status Lend(std::shared_ptr<const Staging::Slot> slot, uint64_t size) {
    const shm::Slot place{.position = lent_bytes_, .offset = slot->offset, .size = size};
    lent_.push_back({place, std::move(slot)});
    lent_bytes_ += size;
    std::string packet;
    AppendMessage(packet, shm::kSlot, BytesOf(place));
    const int memory = staging_->fd();
    const std::span descriptors(&memory, place.position == 0 ? 1 : 0);
    return SendPacket(socket_.get(), packet, descriptors).ok() ? absl::OkStatus() : ClientGone();
  }

  // Notes the slots that the client has finished with. With `wait`, that is at least one.
  absl::Status TakeReturns(bool wait) {
    if (wait) RETURN_IF_ERROR(AwaitPacket());
    while (WaitReadable(socket_.get(), absl::InfinitePast())) {
      const auto packet = ReceivePacket(socket_.get());
      if (!packet.ok()) return ClientGone();
      const auto position = ReadAt<uint64_t>(packet->bytes, 0);
      const auto returned = std::ranges::find_if(lent_, [&](const LentSlot& each) {
        return !each.returned && each.place.position == position;
      });
      if (returned == lent_.end()) {
        return InvalidArgument("the client has returned a slot that it does not have");
      }
      returned->returned = true;
    }
    return absl::OkStatus();
  }

  // It also returns once the client has hung up, and fails if the session ends first.
  absl::Status AwaitPacket() {
    while (!WaitReadable(socket_.get(), MonotonicNow() + core::Call::kCheckInterval)) {
      RETURN_IF_ERROR(CheckSession());
      RETURN_IF_ERROR(call_.Check());
    }
    return absl::OkStatus();
  }

  absl::Status CheckSession() {
    return session_.Inspect([](const core::SessionState& state) { return state.ended(); });
  }

  const Fd& socket_;
  // In the order of their positions.
  std::deque<LentSlot> lent_;
  uint64_t lent_bytes_ = 0;
};

std::string_view MethodOf(const shm::Transfer& header) {
  if (header.writes != 0) return header.is_mapping != 0 ? "FlushMapping" : "WriteBuffer";
  return header.is_mapping != 0 ? "InvalidateMapping" : "ReadBuffer";
}

// Sets `answered` if it has sent the outcome itself.
absl::Status RunTransfer(core::Session& session, const Fd& socket, const shm::Transfer& header,
                         std::string_view encoded, bool& answered) {
  v1::WriteBufferRequest request;
  if (sizeof(header) + encoded.size() > shm::kMaxTransferRequestBytes ||
      !request.ParseFromString(encoded) || !request.data().empty() ||
      !request.cache_sha256().empty()) {
    return InvalidArgument("the request for a transfer through shared memory is malformed");
  }
  ASSIGN_OR_RETURN(const auto permit, session.tenant().TakeCall());
  RETURN_IF_ERROR(session.BeginCall());
  const absl::Cleanup end_call = [&] { session.EndCall(); };
  std::atomic<bool> stopped = false;
  const core::Call call = session.Interruptible(
      {[&] { return stopped || HangsUpWithin(socket, absl::ZeroDuration()); }});
  RETURN_IF_ERROR(core::AwaitBatch(session, header.after_batch, call));

  const bool writes = header.writes != 0;
  SlotTransfer transfer(
      session, call, writes ? Staging::Direction::kUpload : Staging::Direction::kDownload, socket);
  const auto move = [&](uint64_t& landed) -> absl::Status {
    RETURN_IF_ERROR(
        transfer.Open(header.is_mapping != 0 ? core::Through::kMapping : core::Through::kBuffer,
                      request.range(), request.waits()));
    const absl::Status status = writes ? transfer.Write() : transfer.Read();
    landed = transfer.retired();
    return status;
  };
  const absl::Status outcome =
      session.writes().Run(writes ? request.write_id() : 0, [&] { stopped = true; }, move);
  if (transfer.has_lent_slots()) {
    answered = true;
    SendEnd(socket, session.Explain(outcome)).IgnoreError();
    transfer.AwaitHangUp();
  }
  return outcome;
}

}  // namespace

absl::Status ServeTransfer(core::Session& session, const Fd& socket, const CallObserver& observer) {
  const absl::Time start = MonotonicNow();
  WaitReadable(socket.get(), start + shm::kGreetingTime);
  ASSIGN_OR_RETURN(Packet packet, ReceivePacket(socket.get()));
  packet.descriptors.clear();
  const auto header = ReadAt<shm::Transfer>(packet.bytes, 0);
  if (!header) return InvalidArgument("the request is too short");
  bool answered = false;
  const absl::Status outcome = RunTransfer(
      session, socket, *header, std::string_view(packet.bytes).substr(sizeof(*header)), answered);
  observer(MethodOf(*header), outcome, MonotonicNow() - start);
  // Only now, so that the client's next call finds this one gone.
  return answered ? outcome : SendEnd(socket, session.Explain(outcome));
}

}  // namespace acceld::rpc
