// The things that a session owns, as plain data. The session's lock guards all of it.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/functional/any_invocable.h"
#include "acceld/v1/timing.pb.h"
#include "server/core/accounting/ledger.h"
#include "server/core/catalog/catalog.h"
#include "server/core/link/link.h"
#include "server/core/model/staging.h"
#include "server/core/model/timeline.h"
#include "server/core/model/timing_log.h"
#include "server/core/util/timers.h"

namespace acceld::core {

struct Buffer;
struct Device;
struct Program;
struct Queue;
struct SharedBytes;

// How long something has gone without progress, as far as the watchdog has seen.
class Stall {
 public:
  // `progress` is any number that changes with it.
  absl::Duration Since(bool waiting, uint64_t progress, absl::Time now) {
    if (std::exchange(progress_, progress) != progress || !waiting) since_.reset();
    if (waiting && !since_) since_ = now;
    return now - since_.value_or(now);
  }

 private:
  uint64_t progress_ = 0;
  std::optional<absl::Time> since_;
};

// Whatever has sync points: a queue or a gate.
struct Track : std::enable_shared_from_this<Track> {
  explicit Track(TimelineId track_id) : id(track_id) {}
  virtual ~Track() = default;
  virtual Queue* AsQueue() { return nullptr; }

  const TimelineId id;
  Timeline timeline;
  // To run once the value has ended.
  std::multimap<uint64_t, absl::AnyInvocable<void()>> watchers;
  // How far the attached stream has been told.
  uint64_t reported = 0;
  // No failure up to here is left for WaitIdle to report.
  uint64_t examined = 0;
};

struct Point {
  bool ended() const { return value <= track->timeline.ended(); }
  std::optional<absl::Status> outcome() const { return track->timeline.Outcome(value); }

  std::shared_ptr<Track> track;
  uint64_t value = 0;
};

struct Gate final : Track {
  static constexpr std::string_view kKind = "gate";
  using Track::Track;

  Timers::Handle deadline;
  bool decided = false;
  // What it was bound to, until it ends.
  std::optional<Point> bound;
};

// Something on a device that work uses, and that is released only after that work.
struct Resource {
  // Notes that `queue`'s latest operation uses it.
  void NoteUse(Queue& queue);

  std::shared_ptr<Device> device;
  // The latest use on each queue.
  absl::InlinedVector<Point, 1> uses;
  // Its id counts as one, and so does each mapping, graph and transfer.
  uint32_t holds = 1;
};

struct Buffer final : Resource {
  static constexpr std::string_view kKind = "buffer";
  enum class State : uint8_t {
    kDeferred,  // Waiting for room in a budget; the worker does not know of it.
    kSent,
    kConfirmed,
    kFailed,
  };

  bool HasUsage(v1::BufferUsage wanted) const { return (usage >> wanted & 1) != 0; }
  // Whether it is memory of its own, which counts among the device's buffers.
  bool IsOwn() const { return program == nullptr && !borrowed; }

  BufferId id{};
  uint64_t size = 0;
  // What the ledger holds for it.
  uint64_t charged = 0;
  uint64_t address = 0;
  uint64_t shared_offset = wire::kNotShared;
  // Its place among the session's frees; 0 until it is freed and unpinned.
  uint64_t free_ticket = 0;
  absl::Status error;
  // Set where it is a global variable of this program, which it holds.
  std::shared_ptr<Program> program;
  // Set where it has the bytes of a shared buffer, and so is read-only.
  std::shared_ptr<const SharedBytes> shared;
  v1::MemoryType memory_type{};
  // Its mappings and graphs.
  uint32_t pins = 0;
  uint8_t usage = 0;
  uint8_t heap = 0;
  State state = State::kDeferred;
  bool zero = true;
  // Whether a client on this host may want to map it.
  bool share = false;
  bool known_to_worker = false;
  // Whether it is `shared` itself or a copy that cannot be written, and not a pool's memory.
  bool borrowed = false;
  // Whether its failure must be told on the stream.
  bool from_batch = false;
  bool address_taken = false;
  bool freed = false;
};

struct Mapping {
  static constexpr std::string_view kKind = "mapping";

  std::shared_ptr<Buffer> buffer;
  uint64_t offset = 0;
  uint64_t size = 0;
};

struct Program final : Resource {
  static constexpr std::string_view kKind = "program";

  ProgramId id{};
  v1::Program description;
  // Its part of HeapCharges::driver.
  uint64_t charged = 0;
};

struct Graph final : Resource {
  static constexpr std::string_view kKind = "graph";
  struct Member {
    std::shared_ptr<Buffer> buffer;
    // Those that name it.
    std::vector<uint16_t> nodes;
    bool written = false;
  };

  GraphId id{};
  // Each is a v1::GraphNode, parsed again only to be patched.
  std::vector<std::string> nodes;
  // By the ids that the nodes use, which may since have been freed.
  absl::flat_hash_map<uint64_t, Member> buffers;
  absl::flat_hash_map<uint64_t, std::shared_ptr<Program>> programs;
  // The size of its operations in the worker, and roughly its own.
  uint64_t packed_bytes = 0;
  uint64_t held_bytes = 0;
};

// A copy between devices, which the daemon carries out itself.
struct CrossCopy {
  std::shared_ptr<Buffer> source;
  std::shared_ptr<Buffer> target;
  wire::Copy ranges;
  // The copy's own, by which its transfers are judged against failures.
  wire::Submitter submitter{};
};

// Memory that the workers of two devices both have.
struct Bridge {
  Buffer* EndOn(const Device& device) const {
    const auto end =
        std::ranges::find(ends, &device, [](const auto& buffer) { return buffer->device.get(); });
    return end != ends.end() ? end->get() : nullptr;
  }

  Reservation charge;
  std::vector<std::shared_ptr<Buffer>> ends = {};
};

// Bytes that an operation was to write.
struct Output {
  std::shared_ptr<Buffer> buffer;
  wire::Range range;
};

// An operation, until its worker has it.
struct Operation {
  void AddAccess(const wire::Range& range, wire::Access::Mode mode) {
    accesses += BytesOf(wire::Access{range, mode});
  }

  uint64_t value = 0;
  wire::OperationKind kind{};
  bool coalesce = false;
  bool timed = false;
  // Whether the worker gets it only when it can start, and nothing more of its queue until it has
  // ended. A worker that is blocked in the driver by other work would report its start and end
  // late, and the time limit would be wrong.
  bool alone = false;
  absl::Duration time_limit = absl::InfiniteDuration();
  // A launch's kernel, until the operation is submitted.
  std::string_view kernel;
  std::vector<Point> waits;
  // Those of its buffers that are still State::kDeferred.
  std::vector<std::shared_ptr<Buffer>> unallocated;
  std::string body;
  // The bytes of an update or a read.
  uint32_t inline_bytes = 0;
  // A run of wire::Accesses, to buffers of the queue's device.
  std::string accesses;
  // What it writes on other devices.
  std::vector<Output> foreign_outputs;
  wire::Submitter submitter{};
  // Set once it is known to fail. It still takes its turn in the worker, which marks its outputs.
  absl::Status error;
  wire::Refusal refusal = wire::Refusal::kNone;
  // What it stands for beyond its body, towards the session's limit on queued bytes.
  uint64_t implied_bytes = 0;
  std::optional<CrossCopy> cross_copy;
  // Set once it is held.
  absl::Time held_since;
};

struct Queue final : Track {
  static constexpr std::string_view kKind = "queue";

  Queue(TimelineId queue_id, std::shared_ptr<Device> owner)
      : Track(queue_id), device(std::move(owner)) {}
  Queue* AsQueue() override { return this; }

  const std::shared_ptr<Device> device;
  // Accepted, but waiting for something that the worker cannot wait for.
  std::deque<Operation> held;
  // The latest value that the worker has.
  uint64_t forwarded = 0;
  // Set while the first held operation is a CrossCopy in progress.
  std::optional<int64_t> copying_since;
  struct Pending {
    uint32_t bytes;
    uint32_t caller;
    uint64_t sequence;
  };
  // The operations that have not ended, oldest first.
  std::deque<Pending> pending;
  struct Read {
    uint64_t value;
    uint32_t size;
    // Set once the worker has sent it.
    std::optional<std::string> data = {};
  };
  // Those of them that are valid reads.
  std::deque<Read> reads;
  // The latest operation that the worker got alone.
  uint64_t alone = 0;
  // The operation whose latency is being measured, and its start.
  std::optional<std::pair<uint64_t, absl::Time>> sampled;
  // While the worker has operations: the end of the time that the observer has been told of.
  std::optional<absl::Time> running_since;
  TimingLog timings;
  // What a trace will be told of operations that have not ended.
  std::deque<v1::TraceEvent> traced;
  // What operations that the worker has must wait for there, by their values.
  std::deque<std::pair<uint64_t, Point>> device_waits;
  Stall running;
};

// What one worker is charged on one heap.
struct HeapCharges {
  // To every budget: buffers and, on the first heap, the worker's overhead.
  Reservation used;
  // To the same budgets, on the first heap: programs, and whatever else the driver has taken.
  Reservation driver;
  // To the heap alone, so that what fits the other budgets does not depend on the pool's history.
  Reservation padding;
  Reservation idle;
};

// One worker, from its start until the client closes the device.
struct Device {
  static constexpr std::string_view kKind = "device";

  Device(DeviceId device_id, const CatalogDevice& source, Reservation shared_memory,
         const std::atomic<uint64_t>& hardware_holder)
      : id(device_id),
        catalog(source),
        holder(hardware_holder),
        channel_memory(std::move(shared_memory)) {}

  const v1::Device& info() const { return catalog.info; }
  // Adds this device's name to an error.
  absl::Status Locate(const absl::Status& error) const;
  template <typename Message, typename... Tails>
  void Send(const Message& message, const Tails&... tails) {
    if (lost.ok()) wire::Append(outbox, message, tails...);
  }

  const DeviceId id;
  const CatalogDevice& catalog;
  // The session that has the hardware to itself, or 0. It changes without this session's lock.
  const std::atomic<uint64_t>& holder;
  // Null once the worker has been reaped.
  worker::Link link;
  std::shared_ptr<Staging> staging;
  // What the worker had printed, once it has been reaped.
  worker::Output last_output;
  // Sent when the session's lock is released.
  std::string outbox;
  bool started = false;
  absl::Status lost;
  // Whether any of its bytes may have been marked as failed.
  bool has_failed = false;

  // Those that the worker has, the transfer queue included. Empty once the device is lost.
  absl::flat_hash_map<TimelineId, std::shared_ptr<Queue>> queues;
  TimelineId first_queue{};

  // One for each of info().heaps().
  std::vector<HeapCharges> charges;
  Reservation channel_memory;
  // Its place among its tenant's workers, until it has been reaped.
  std::shared_ptr<void> ticket;
  // Those that the worker may still speak of.
  absl::flat_hash_map<BufferId, std::shared_ptr<Buffer>> buffers;
  // Frees that the worker has not confirmed, oldest first.
  std::deque<std::shared_ptr<Buffer>> freeing;
  uint64_t buffer_ids = 0;
  uint64_t buffer_count = 0;
  uint64_t buffer_bytes = 0;
  uint64_t graph_bytes = 0;
  uint64_t borrowed_bytes = 0;
  // The part of HeapCharges::driver that is no program's.
  uint64_t stray_charge = 0;
  // Whether the worker owes a measurement; and whether its driver gives any.
  bool measuring = false;
  bool metered = true;

  // The answers to the questions that it has been asked; unset until they come.
  absl::flat_hash_map<uint64_t, std::optional<worker::ControlReply>> questions;
  // Those whose callers have given up.
  absl::flat_hash_set<uint64_t> abandoned_questions;

  // For the watchdog.
  uint64_t answers = 0;
  uint64_t replies = 0;
  uint32_t descriptions_awaited = 0;
  Stall opening;
  Stall answering;
  Stall replying;
};

inline void Resource::NoteUse(Queue& queue) {
  const uint64_t value = queue.timeline.submitted();
  for (Point& use : uses) {
    if (use.track.get() == &queue) {
      use.value = value;
      return;
    }
  }
  uses.erase(std::remove_if(uses.begin(), uses.end(), std::mem_fn(&Point::ended)), uses.end());
  uses.push_back({queue.shared_from_this(), value});
}

inline absl::Status Device::Locate(const absl::Status& error) const {
  return OnDevice(error, info().backend(), info().name());
}

}  // namespace acceld::core
