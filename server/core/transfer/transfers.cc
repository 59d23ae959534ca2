#include "server/core/transfer/transfers.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>

#include "absl/time/time.h"
#include "base/api/errors.h"
#include "base/api/extent.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "base/stream_copy.h"
#include "server/core/model/device.h"
#include "server/core/session/worker_requests.h"
#include "server/core/transfer/peer_copy.h"
#include "server/core/validation/checks.h"
#include "server/core/validation/operations/places.h"

namespace acceld::core {
namespace {

// Chunks in flight for one transfer: enough to keep the device busy, and leave slots for others.
constexpr size_t kPipelineDepth = 3;
// Of an image's region in one chunk, so that the session's lock is not held for long.
constexpr uint64_t kMaxChunkRows = 1024;

struct Target {
  std::shared_ptr<Buffer> buffer;
  wire::Range range;
  // What a read must find free of failed bytes.
  wire::Range checked;
};

absl::StatusOr<Target> FindTarget(const ObjectTable& objects, Through through,
                                  const v1::BufferRange& wanted, v1::BufferUsage usage) {
  if (through == Through::kMapping) {
    ASSIGN_OR_RETURN(const auto* found, objects.Find<Mapping>(wanted.buffer()));
    const Mapping& mapping = **found;
    const auto range = CheckRange(Mapping::kKind, wanted, mapping.size);
    if (!range.ok()) return mapping.buffer->device->Locate(range.status());
    const wire::Range part{mapping.buffer->id, mapping.offset + range->offset, range->size};
    // A client that has the memory itself asks for no bytes.
    return Target{mapping.buffer, part,
                  part.size > 0 ? part : wire::Range{part.buffer, mapping.offset, mapping.size}};
  }
  ASSIGN_OR_RETURN(const auto* found, objects.Find<Buffer>(wanted.buffer()));
  const Buffer& buffer = **found;
  RETURN_IF_ERROR(buffer.device->Locate(CheckUsage(buffer, usage)));
  const auto range = CheckRange(Buffer::kKind, wanted, buffer.size);
  if (!range.ok()) return buffer.device->Locate(range.status());
  return Target{*found, *range, *range};
}

// The accepted work that may touch `buffer`.
std::vector<Point> UsesOf(const Buffer& buffer) {
  std::vector<Point> uses(buffer.uses.begin(), buffer.uses.end());
  if (buffer.address_taken) {
    for (const auto& [id, queue] : buffer.device->queues()) {
      uses.push_back({queue, queue->timeline.submitted()});
    }
  }
  // Other transfers are not ordered with this one.
  std::erase_if(uses, [](const Point& use) { return use.owner->id == wire::kTransferQueue; });
  return uses;
}

// A plain range, if its bytes have no gaps.
wire::Place Simplify(const Buffer& buffer, const wire::Place& place) {
  const wire::Range span = SpanOf(buffer, place);
  return span.size == place.range.size ? wire::Place{span} : place;
}

absl::Status CopyAcross(Session& session, const CrossCopy& copy) {
  const Call call;
  Download download(session, call);
  Upload upload(session, call);
  const wire::ImageCopy places{Simplify(*copy.source, copy.places.source),
                               Simplify(*copy.target, copy.places.target)};
  RETURN_IF_ERROR(download.Open(copy.source, places.source, copy.submitter));
  RETURN_IF_ERROR(upload.Open(copy.target, places.target, copy.submitter));
  if (const auto outcome =
          CopyThroughPeerMemory(session, {copy.source, copy.target, places, copy.submitter})) {
    return *outcome;
  }
  while (upload.remaining() > 0) {
    ASSIGN_OR_RETURN(const absl::Cord chunk, download.Read());
    RETURN_IF_ERROR(upload.Write(chunk));
  }
  return upload.Finish().status();
}

}  // namespace

Transfer::~Transfer() {
  if (buffer_ == nullptr) return;
  const Session::Lock state(session_);
  in_flight_.clear();
  state->memory().Release(std::exchange(buffer_, nullptr));
}

absl::Status Transfer::Retain(Session::Lock& state, const std::shared_ptr<Buffer>& buffer,
                              const wire::Range& range) {
  RETURN_IF_ERROR(CheckAlive(*buffer));
  ++buffer->ref_count;
  buffer_ = buffer;
  staging_ = buffer->device->worker().staging();
  range_ = range;
  // Otherwise a deferred allocation would delay the queue that all transfers share.
  return ConfirmAllocation(state, buffer, call_);
}

absl::Status Transfer::Open(Through through, const v1::BufferRange& range,
                            const SyncPoints& waits) {
  const bool upload = direction_ == Staging::Direction::kUpload;
  const std::string_view command =
      wire::OperationName(upload ? wire::OperationKind::kUpload : wire::OperationKind::kDownload);
  session_.environment().observer.CommandsReceived(command, 1);
  Session::Lock state(session_);
  ASSIGN_OR_RETURN(const auto points, state->FindPoints(waits));
  const auto target =
      FindTarget(state->objects(), through, range,
                 upload ? v1::BUFFER_USAGE_TRANSFER_DESTINATION : v1::BUFFER_USAGE_TRANSFER_SOURCE);
  if (!target.ok())
    return state->reports().Report(BlameCommand(WithContext(target.status(), command), command));
  const std::vector<Point> uses = UsesOf(*target->buffer);
  RETURN_IF_ERROR(state->reports().Report(Retain(state, target->buffer, target->range)));
  RETURN_IF_ERROR(AwaitEarlierWork(state, points, uses));
  return upload ? absl::OkStatus() : state->reports().Report(CheckBytes(state, target->checked));
}

absl::Status Transfer::Open(const std::shared_ptr<Buffer>& buffer, const wire::Place& place,
                            const wire::Submitter& submitter) {
  submitter_ = submitter;
  box_ = place.box;
  Session::Lock state(session_);
  return Retain(state, buffer, place.range);
}

uint64_t Transfer::ChunkBytes() const {
  if (box_.texels() == 0) return Staging::kSlotBytes;
  return std::min(Staging::kSlotBytes,
                  kMaxChunkRows * box_.size[0] * buffer_->image->texel_bytes());
}

wire::Range Transfer::NextRun(uint64_t size) const {
  if (box_.texels() == 0) return {range_.buffer, range_.offset, size};
  const uint64_t row_bytes = uint64_t{box_.size[0]} * buffer_->image->texel_bytes();
  const uint64_t rows = range_.offset / row_bytes;
  const uint64_t into_row = range_.offset % row_bytes;
  ImageBox row = box_;
  row.origin[1] += rows % box_.size[1];
  row.origin[2] += rows / box_.size[1];
  return {range_.buffer, buffer_->image->OffsetOf(row) + into_row,
          std::min(size, row_bytes - into_row)};
}

absl::Status Transfer::AwaitEarlierWork(Session::Lock& state, const std::vector<Point>& waits,
                                        const std::vector<Point>& uses) {
  const Device& device = *buffer_->device;
  RETURN_IF_ERROR(state.Await(call_, [&] {
    return !device.lost().ok() ||
           (std::ranges::all_of(waits, &Point::ended) && std::ranges::all_of(uses, &Point::ended));
  }));
  RETURN_IF_ERROR(device.lost());
  for (const Point& wait : waits) RETURN_IF_ERROR(state->reports().Report(wait));
  return absl::OkStatus();
}

absl::Status Transfer::CheckBytes(Session::Lock& state, const wire::Range& range) {
  if (!buffer_->device->has_failed_bytes()) return absl::OkStatus();
  Operation operation{.kind = wire::OperationKind::kRecover};
  operation.AddAccess(range, wire::Access::Mode::kRead);
  ASSIGN_OR_RETURN(const Point point, state->scheduler().SubmitTransfer(*buffer_, operation));
  RETURN_IF_ERROR(state.Await(call_, [&] { return point.ended(); }));
  return point.outcome().value_or(absl::OkStatus());
}

absl::Status Transfer::Submit(std::shared_ptr<const Staging::Slot> slot, uint64_t size) {
  const bool upload = direction_ == Staging::Direction::kUpload;
  const Session::Lock state(session_);
  Chunk chunk{.size = size, .slot = upload ? nullptr : slot};
  absl::Status status;
  for (uint64_t done = 0; done < size && status.ok();) {
    const wire::Range run = NextRun(size - done);
    Operation operation{
        .kind = upload ? wire::OperationKind::kUpload : wire::OperationKind::kDownload,
        .coalesce = done + run.size < size,
        .body = std::string(BytesOf(wire::Transfer{run, slot->offset + done}))};
    operation.submitter = submitter_;
    operation.AddAccess(run, upload ? wire::Access::Mode::kOverwrite : wire::Access::Mode::kRead);
    const auto point = state->scheduler().SubmitTransfer(*buffer_, operation);
    status = point.status();
    if (status.ok()) chunk.points.push_back(*point);
    range_.offset += run.size;
    range_.size -= run.size;
    done += run.size;
  }
  if (chunk.points.empty()) return status;
  const Point point = in_flight_.emplace_back(std::move(chunk)).points.back();
  // The slot is the device's until then, even if the client goes away.
  state->scheduler().WhenEnded(point, [slot = std::move(slot)] {});
  session_.environment().observer.BytesMoved(buffer_->device->info(), upload, size);
  return status;
}

absl::StatusOr<Transfer::Chunk> Transfer::Retire() {
  Session::Lock state(session_);
  const auto& points = in_flight_.front().points;
  RETURN_IF_ERROR(state.Await(call_, [&] { return points.back().ended(); }));
  for (const Point& point : points) RETURN_IF_ERROR(point.outcome().value_or(absl::OkStatus()));
  Chunk chunk = std::move(in_flight_.front());
  in_flight_.pop_front();
  retired_ += chunk.size;
  return chunk;
}

absl::Status Upload::Write(const absl::Cord& data) {
  auto position = data.char_begin();
  return Write(data.size(), [&](std::span<char> destination) {
    while (!destination.empty()) {
      const std::string_view piece =
          absl::Cord::ChunkRemaining(position).substr(0, destination.size());
      const size_t size = piece.size();
      StreamCopy(destination.data(), piece);
      absl::Cord::Advance(&position, size);
      destination = destination.subspan(size);
    }
    return absl::OkStatus();
  });
}

absl::Status Upload::Write(uint64_t size,
                           absl::FunctionRef<absl::Status(std::span<char>)> produce) {
  if (size > remaining()) {
    return buffer_->device->Locate(
        InvalidArgument("write: range [", range_.offset, ", ", range_.offset + size,
                        ") passes the end of what may be written in buffer ", range_.buffer,
                        ", at ", range_.offset + remaining()));
  }
  for (const uint64_t end = written_ + size; written_ < end;) {
    if (in_flight_.size() > kPipelineDepth) RETURN_IF_ERROR(Retire().status());
    ASSIGN_OR_RETURN(auto slot, staging_->Take(direction_, call_));
    RETURN_IF_ERROR(call_.Check());
    const size_t chunk = std::min(end - written_, ChunkBytes());
    RETURN_IF_ERROR(produce({slot->data, chunk}));
    RETURN_IF_ERROR(Submit(std::move(slot), chunk));
    written_ += chunk;
  }
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> Upload::Finish() {
  while (!in_flight_.empty()) RETURN_IF_ERROR(Retire().status());
  return written_;
}

void Upload::Stop() {
  if (in_flight_.empty()) return;
  Session::Lock state(session_);
  state.Await(Call(), [&] { return in_flight_.back().points.back().ended(); }).IgnoreError();
  in_flight_.clear();
}

absl::StatusOr<absl::Cord> Download::Read() {
  while (remaining() > 0 && in_flight_.size() < kPipelineDepth) {
    // Only a download that has no slot may wait for a slot, or two could wait for each other.
    auto slot = staging_->TryTake(direction_, absl::ZeroDuration());
    if (slot == nullptr && !in_flight_.empty()) break;
    if (slot == nullptr) {
      ASSIGN_OR_RETURN(slot, staging_->Take(direction_, call_));
    }
    RETURN_IF_ERROR(Submit(std::move(slot), std::min(remaining(), ChunkBytes())));
  }
  if (in_flight_.empty()) return absl::Cord();
  ASSIGN_OR_RETURN(Chunk chunk, Retire());
  const std::string_view bytes(chunk.slot->data, chunk.size);
  return absl::MakeCordFromExternal(bytes, [slot = std::move(chunk.slot)] {});
}

absl::Status StartCrossCopy(Session& session, const Point& point, const CrossCopy& copy) {
  RETURN_IF_ERROR(
      session.environment().threads.Start([owner = session.shared_from_this(), point, copy] {
        const absl::Status outcome = CopyAcross(*owner, copy);
        const Session::Lock finished(*owner);
        finished->scheduler().FinishCrossCopy(point, outcome);
        finished->memory().Release(copy.source);
        finished->memory().Release(copy.target);
      }));
  // If the queue's device is lost, the point ends while the copy still uses the other buffer.
  ++copy.source->ref_count;
  ++copy.target->ref_count;
  return absl::OkStatus();
}

}  // namespace acceld::core
