// The fast messages between the daemon and a worker: plain structs on a RingChannel. Both ends come
// from one build, so this may change freely. The daemon has validated every request.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/log/check.h"
#include "base/api/cause.h"
#include "base/api/extent.h"
#include "base/api/images.h"
#include "base/api/shapes.h"
#include "base/ipc/ring_channel.h"

namespace acceld {

enum class DeviceId : uint64_t {};
enum class BufferId : uint64_t {};
enum class GraphId : uint64_t {};
enum class MappingId : uint64_t {};
enum class ProgramId : uint64_t {};
// Of a queue or a gate.
enum class TimelineId : uint64_t {};

}  // namespace acceld

namespace acceld::wire {

// The daemon's own queue on every worker, for uploads and downloads. No client can name it.
inline constexpr TimelineId kTransferQueue{0};

// Shared memory that bulk bytes pass through, pinned where the backend can.
inline constexpr size_t kStagingBytes = size_t{32} << 20;

inline constexpr size_t kMaxRequestBytes = size_t{16} << 20;
// Of any reply but a ReadResult.
inline constexpr size_t kMaxReplyBytes = size_t{16} << 10;
// Of an update or a read on a client's queue.
inline constexpr size_t kMaxInlineBytes = size_t{64} << 10;

enum class Type : uint8_t {
  // Requests.
  kCreateQueue = 1,
  kDestroyQueue,
  kAcknowledge,
  kMarkFailed,
  kExpose,
  kAllocate,
  kDescribe,
  kBindSymbol,
  kBindShared,
  kDropNative,
  kExchangeMemory,
  kFree,
  kUnload,
  kCreateGraph,
  kDestroyGraph,
  kTrim,
  kOperation,
  kSwapOut,
  kSwapIn,
  // Replies.
  kProgress,
  kTimed,
  kFailed,
  kAllocated,
  kAllocationFailed,
  kMemory,
  kLost,
  kReadResult,
  kWorkspaceWanted,
  kWorkspaceReleased,
  kSemaphoreReached,
};

// Appends `message`, followed by `tails`, to a run of messages.
template <typename Message, typename... Tails>
void Append(std::string& out, const Message& message, const Tails&... tails) {
  AppendMessage(out, static_cast<uint32_t>(Message::kType), BytesOf(message), tails...);
}

// Removes a T from the front of a request, which the daemon has made long enough.
template <typename T>
T Take(std::string_view& bytes) {
  CHECK_GE(bytes.size(), sizeof(T));
  T value;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof(T));
  bytes.remove_prefix(sizeof(T));
  return value;
}

// Removes `size` bytes likewise.
inline std::string_view TakeBytes(std::string_view& bytes, size_t size) {
  CHECK_GE(bytes.size(), size);
  const std::string_view taken = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return taken;
}

struct CreateQueue {
  static constexpr Type kType = Type::kCreateQueue;
  TimelineId queue;
};

// Sent once the queue's work has ended.
struct DestroyQueue {
  static constexpr Type kType = Type::kDestroyQueue;
  TimelineId queue;
};

// Who submitted an operation, and when.
struct Submitter {
  uint64_t caller;
  // Counts the session's operations, on all devices.
  uint64_t sequence;
};

// `told.caller` has been told of `cause`, after operation number `told.sequence` was submitted.
struct Acknowledge {
  static constexpr Type kType = Type::kAcknowledge;
  CauseId cause;
  Submitter told;
  // Whether by a wait for the very operation that failed first.
  uint64_t waited;
};

// Why the daemon has failed an operation.
enum class Refusal : uint32_t {  // NOLINT(performance-enum-size): leaves no padding.
  // It has not; or the operation was valid, and what it needed has failed.
  kNone,
  kInvalid,
  // It was invalid in a way that leaves open which of its buffers it was to write.
  kUnclear,
};

// For an operation of another device that failed. Followed by one Access and a v1::Error.
struct MarkFailed {
  static constexpr Type kType = Type::kMarkFailed;
  Submitter submitter;
  Refusal refusal;
  uint32_t unused = 0;
};

// The client has the buffer's address, so kernels may reach it without naming it.
struct Expose {
  static constexpr Type kType = Type::kExpose;
  BufferId buffer;
};

// Answered only if it fails. For an image, it is followed by an ImageShape, and for a codec by a
// v1::CodecDescription.
struct Allocate {
  static constexpr Type kType = Type::kAllocate;
  BufferId buffer;
  uint64_t size;
  uint32_t memory_type;
  uint16_t zero;
  // Whether to put it in the worker's mappable memory, if the backend can use that.
  uint16_t share;
  // For a session that is resumed: the address that the buffer had, or 0. It gets another if that
  // cannot be had.
  uint64_t address = 0;
  // Whether it exports or imports memory, as a ControlRequest with the buffer's id has said.
  uint32_t is_native = 0;
  uint32_t is_codec = 0;
};

// Discards that ControlRequest, if no Allocate has taken it.
struct DropNative {
  static constexpr Type kType = Type::kDropNative;
  BufferId buffer;
};

// The two buffers trade their memory. No unfinished work uses either.
struct ExchangeMemory {
  static constexpr Type kType = Type::kExchangeMemory;
  BufferId first;
  BufferId second;
};

// Answered with Allocated, unless the allocation failed.
struct Describe {
  static constexpr Type kType = Type::kDescribe;
  BufferId buffer;
};

// Makes `buffer` a variable that the worker has found in `program`. Followed by its name.
struct BindSymbol {
  static constexpr Type kType = Type::kBindSymbol;
  BufferId buffer;
  ProgramId program;
};

// Makes `buffer` the memory that the worker has imported under that id. Answered only if it fails.
struct BindShared {
  static constexpr Type kType = Type::kBindShared;
  BufferId buffer;
};

// Sent once the work that uses the buffer has ended. Counted in Memory::frees.
struct Free {
  static constexpr Type kType = Type::kFree;
  BufferId buffer;
};

// Sent once the program's launches have ended.
struct Unload {
  static constexpr Type kType = Type::kUnload;
  ProgramId program;
};

// Followed by its Nodes. Their buffers need not exist before the first replay.
struct CreateGraph {
  static constexpr Type kType = Type::kCreateGraph;
  GraphId graph;
};

// Sent once the graph's replays have ended, and before its programs are unloaded.
struct DestroyGraph {
  static constexpr Type kType = Type::kDestroyGraph;
  GraphId graph;
};

struct Trim {
  static constexpr Type kType = Type::kTrim;
};

// Moves at least `bytes` of device-local memory to the host if it can, but no more than `limit`.
// Sent once all work has ended. Until all of that is back, nothing is allocated, and the only
// operation that touches memory is a download. Answered with Memory.
struct SwapOut {
  static constexpr Type kType = Type::kSwapOut;
  uint64_t bytes;
  uint64_t limit;
};

// Brings back as much as fits in `limit`. Answered likewise.
struct SwapIn {
  static constexpr Type kType = Type::kSwapIn;
  uint64_t limit;
};

enum class OperationKind : uint16_t {  // NOLINT(performance-enum-size): leaves no padding.
  kLaunch,
  kCopy,
  kFill,
  kUpdate,
  kBarrier,
  kUpload,
  kDownload,
  kReplay,
  kStridedCopy,
  kGemm,
  // Has nothing but its accesses. With one that reads, it only checks the bytes.
  kRecover,
  kRead,
  // The body of these two is a Transfer without a buffer. They move the range of the worker's
  // record of failures that it names, for parking. The record begins with its size, in 8 bytes.
  kSaveFailures,
  kRestoreFailures,
  kTorch,
  kImageCopy,
  kClearImage,
  kDecode,
  kEncode,
};

// Inside the function, it would be built at every call.
inline constexpr auto kOperationNames = std::to_array<std::string_view>(
    {"launch", "copy", "fill", "update", "barrier", "write", "read", "replay", "strided_copy",
     "gemm", "recover", "read", "park", "resume", "torch", "image_copy", "clear_image", "decode",
     "encode"});

constexpr std::string_view OperationName(OperationKind kind) {
  return kOperationNames[static_cast<size_t>(kind)];
}

struct Point {
  TimelineId queue;
  uint64_t value;
};

// Followed by `wait_count` Points of operations sent earlier, `access_count` Accesses, a v1::Error
// of `error_bytes`, and the body for `kind`. With an error it only waits and fails, and has no body
// unless it is a replay of a graph that exists.
struct Operation {
  static constexpr Type kType = Type::kOperation;
  Point point;
  OperationKind kind;
  uint8_t coalesce;
  uint8_t timed;
  uint32_t wait_count;
  uint32_t access_count;
  uint32_t error_bytes;
  Submitter submitter;
  // No later operation waits for a value of this queue up to here.
  uint64_t ended;
  Refusal refusal;
  uint32_t unused = 0;
};

struct Range {
  BufferId buffer;
  uint64_t offset;
  uint64_t size;
};

// What an operation does with a range.
struct Access {
  enum class Mode : uint64_t {  // NOLINT(performance-enum-size): leaves no padding.
    kRead,
    // It may read and write any of it.
    kModify,
    // It writes all of it, and reads none.
    kOverwrite,
    // A launch may modify the variables of its program, whose id is in place of a buffer's.
    kVariables,
    // The same, and every exposed buffer too, since its arguments may hold addresses.
    kVariablesAndExposed,
  };

  Range range;
  Mode mode;
};

// Puts the address of a buffer's byte into the parameter block.
struct Patch {
  BufferId buffer;
  uint64_t buffer_offset;
  uint64_t parameter_offset;
};

// Puts a tensor map there.
struct MapPatch {
  Patch place;
  TensorShape shape;
};

// An image or a sampler among a launch's arguments.
struct ImageArgument {
  // 0 for a sampler alone.
  BufferId image;
  ImageAccess access;
  // The index of its binding or, for a handle, where that goes in the parameter block.
  uint32_t place;
  uint32_t is_handle;
};

// Followed by the Ranges to copy, those to bind, its Patches, its MapPatches, its ImageArguments
// and the parameter block. An image or a sampler has a Range of buffer 0 among those to bind.
struct Launch {
  ProgramId program;
  uint32_t kernel;
  Extent grid;
  Extent block;
  uint32_t shared_bytes;
  uint32_t binding_count;
  uint32_t patch_count;
  uint32_t map_count;
  // These are as in backend::Dispatch. The range is empty where the launch gives the grid.
  Extent cluster;
  uint32_t cooperative;
  Extent global_offset;
  Range indirect_grid;
  // An argument that begins where one of these Ranges does gets a temporary copy of it instead.
  uint32_t copy_count;
  uint16_t dimensions;
  uint16_t image_count;
};

struct Copy {
  Range source;
  BufferId target;
  uint64_t target_offset;
};

struct StridedCopy {
  Range source;
  Range target;
  BoxShape shape;
};

// Bytes of a buffer or, if the box has any texels, those of that part of an image.
struct Place {
  Range range;
  ImageBox box;
  uint32_t unused = 0;
};

struct ImageCopy {
  Place source;
  Place target;
};

struct Gemm {
  Range a;
  Range b;
  Range c;
  GemmShape shape;
};

// Followed by its Ranges, and then the calls, which the daemon has not read.
struct Torch {
  uint64_t range_count;
};

// The body of kDecode and kEncode. A packet that is sent follows it.
struct CodecStep {
  enum class Kind : uint32_t {  // NOLINT(performance-enum-size): leaves no padding.
    kSend,
    kReceive,
    kFlush,
  };

  BufferId codec;
  Kind kind;
  uint32_t key = 0;
  uint64_t number = 0;
  // The image, or the bytes that receive a packet.
  Range range = {};
};

// The body of a kBarrier that signals. A value of 0 stands for the operation's own.
struct Signal {
  BufferId semaphore;
  uint64_t value;
};

// The body of kFill is a Range and the pattern; that of kUpdate, a Range and its bytes; that of
// kRead, a Range; that of kClearImage, a Place and a texel.

// The body of kReplay is a GraphId, then the Nodes that differ this time, in order.
// A Node is followed by `size` bytes of the body for `kind`, which is one that a v1::GraphNode can
// have, and then by its Accesses.
struct Node {
  uint16_t index;
  OperationKind kind;
  uint32_t size;
  uint32_t access_count;
};

inline constexpr size_t kMaxGraphNodes = size_t{UINT16_MAX} + 1;

// The body of kUpload and kDownload.
struct Transfer {
  Range range;
  uint64_t staging_offset;
};

// Everything up to `point` has finished.
struct Progress {
  static constexpr Type kType = Type::kProgress;
  Point point;
};

// When a timed operation ran, as in v1::Timing. It comes before the Progress that ends it.
struct Timed {
  static constexpr Type kType = Type::kTimed;
  Point point;
  int64_t start_nanos;
  int64_t end_nanos;
};

// Followed by the bytes of a kRead that has succeeded. It comes before the report that ends it.
struct ReadResult {
  static constexpr Type kType = Type::kReadResult;
  Point point;
};

// Everything before `point` has finished, and `point` failed. Followed by a v1::Error.
struct Failed {
  static constexpr Type kType = Type::kFailed;
  Point point;
};

inline constexpr uint64_t kNotShared = UINT64_MAX;

struct Allocated {
  static constexpr Type kType = Type::kAllocated;
  BufferId buffer;
  // 0 while swapping could still change it. It cannot once an exposed buffer is on the device.
  uint64_t address;
  // Where it is in the worker's mappable memory, or kNotShared.
  uint64_t shared_offset;
};

// Followed by a v1::Error.
struct AllocationFailed {
  static constexpr Type kType = Type::kAllocationFailed;
  BufferId buffer;
};

// What a worker holds beyond the sizes that live buffers were allocated with.
struct PoolOverhead {
  uint64_t padding_bytes;
  uint64_t idle_bytes;
};

// For each v1::MemoryType, by its number.
using PoolOverheads = std::array<PoolOverhead, 5>;

struct SwapState {
  // Whether the report ends a SwapOut or a SwapIn.
  enum class Answer : uint64_t {  // NOLINT(performance-enum-size): leaves no padding.
    kNone,
    kDone,
    // The driver or the host had no memory for all of it.
    kRefused,
  };

  uint64_t swapped_bytes = 0;
  // Device-local memory that must stay, because it would lose an address that the client has.
  uint64_t pinned_bytes = 0;
  // The most that has to move in one piece.
  uint64_t unit_bytes = 0;
  Answer answer = Answer::kNone;
};

struct Memory {
  static constexpr Type kType = Type::kMemory;
  // Free requests carried out since the last report.
  uint64_t frees;
  PoolOverheads overheads;
  SwapState swap = {};
};

// A library needs that much of the first heap, and the worker waits for a
// ControlRequest::WorkspaceGrant.
struct WorkspaceWanted {
  static constexpr Type kType = Type::kWorkspaceWanted;
  uint64_t bytes;
};

struct WorkspaceReleased {
  static constexpr Type kType = Type::kWorkspaceReleased;
  uint64_t bytes;
};

// Sent whenever the worker sees a semaphore rise.
struct SemaphoreReached {
  static constexpr Type kType = Type::kSemaphoreReached;
  BufferId semaphore;
  uint64_t value;
};

// The worker's last message. Followed by a v1::Error.
struct Lost {
  static constexpr Type kType = Type::kLost;
};

}  // namespace acceld::wire
