// Bulk bytes between a client and a buffer, or between buffers on two devices. They move in chunks
// through the worker's staging memory, so that the device's copies overlap with the network and
// memory stays bounded at any size. An Upload or Download belongs to one thread.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "acceld/v1/command.pb.h"
#include "base/api/images.h"
#include "server/core/model/buffer.h"
#include "server/core/model/object_table.h"
#include "server/core/model/operation.h"
#include "server/core/model/point.h"
#include "server/core/model/staging.h"
#include "server/core/session/session.h"
#include "server/core/util/call.h"
#include "server/protocol/wire.h"

namespace acceld::core {

// Whether a range's `buffer` field is the id of a buffer or of a mapping.
enum class Through : uint8_t { kBuffer, kMapping };

// The part that both directions share. It keeps its buffer from being released.
class Transfer {
 public:
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  // Bytes of the range that have not been moved.
  uint64_t remaining() const { return range_.size; }
  // Those from its start that the device has moved.
  uint64_t retired() const { return retired_; }

 protected:
  struct Chunk {
    // One for each run of bytes, in order.
    absl::InlinedVector<Point, 1> points;
    uint64_t size = 0;
    // Set for a download.
    std::shared_ptr<const Staging::Slot> slot;
  };

  Transfer(Session& session, const Call& call, Staging::Direction direction)
      : session_(session), call_(call), direction_(direction) {}
  ~Transfer();

  // Checks the request, and waits for `waits` and for the earlier work on the buffer. A download
  // fails here if any of its bytes are failed.
  absl::Status Open(Through through, const v1::BufferRange& range, const SyncPoints& waits);
  // For a side of a copy that has been checked, and whose turn it is.
  absl::Status Open(const std::shared_ptr<Buffer>& buffer, const wire::Place& place,
                    const wire::Submitter& submitter);
  // The most that one chunk may have.
  uint64_t ChunkBytes() const;
  // Has the device move the range's next `size` bytes through `slot`.
  absl::Status Submit(std::shared_ptr<const Staging::Slot> slot, uint64_t size);
  // Waits for the oldest chunk in flight, and removes it.
  absl::StatusOr<Chunk> Retire();

  Session& session_;
  const Call& call_;
  const Staging::Direction direction_;
  std::shared_ptr<Buffer> buffer_;
  std::shared_ptr<Staging> staging_;
  // Within `box_`, if that has any texels.
  wire::Range range_{};
  std::deque<Chunk> in_flight_;

 private:
  absl::Status Retain(Session::Lock& state, const std::shared_ptr<Buffer>& buffer,
                      const wire::Range& range);
  absl::Status AwaitEarlierWork(Session::Lock& state, const std::vector<Point>& waits,
                                const std::vector<Point>& uses);
  // The first bytes of the range that lie together in the buffer, up to `size`.
  wire::Range NextRun(uint64_t size) const;
  absl::Status CheckBytes(Session::Lock& state, const wire::Range& range);

  ImageBox box_;
  uint64_t retired_ = 0;
  wire::Submitter submitter_{};
};

class Upload : public Transfer {
 public:
  Upload(Session& session, const Call& call)
      : Transfer(session, call, Staging::Direction::kUpload) {}
  ~Upload() { Stop(); }
  Upload(const Upload&) = delete;
  Upload& operator=(const Upload&) = delete;
  using Transfer::Open;

  // Continues where the last data ended.
  absl::Status Write(const absl::Cord& data);
  // The same, with `size` bytes that `produce` puts into one piece of staging after another.
  absl::Status Write(uint64_t size, absl::FunctionRef<absl::Status(std::span<char>)> produce);
  // Returns how many bytes were written, once they are all on the device.
  absl::StatusOr<uint64_t> Finish();
  // Waits for the chunks that the device has been given, even if the call was cancelled, so that
  // none lands on later work.
  void Stop();

 private:
  uint64_t written_ = 0;
};

class Download : public Transfer {
 public:
  Download(Session& session, const Call& call)
      : Transfer(session, call, Staging::Direction::kDownload) {}
  using Transfer::Open;

  // The next chunk, or nothing at the end. It points into staging memory, so do not keep it long.
  absl::StatusOr<absl::Cord> Read();
};

// Runs `copy` on a thread of its own, and then ends `point`. The session's lock is held.
absl::Status StartCrossCopy(Session& session, const Point& point, const CrossCopy& copy);

}  // namespace acceld::core
