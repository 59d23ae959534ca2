// A test fixture that plays the daemon's part for an Executor on a FakeDevice. It sends wire
// messages and collects the replies, with no process, no thread and fake time.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "backends/backend.h"
#include "base/api/errors.h"
#include "base/bytes.h"
#include "base/ipc/ring_channel.h"
#include "server/protocol/wire.h"
#include "server/worker/runtime/commands/program_table.h"
#include "server/worker/runtime/executor.h"
#include "server/worker/runtime/pending_imports.h"
#include "server/worker/runtime/queues/clock.h"
#include "server/worker/runtime/reply_sink.h"
#include "server/worker/runtime/testing/fake_device.h"
#include "tests/support/matchers.h"

namespace acceld::worker {

struct FakeClock final : Clock {
  int64_t Nanos() const override { return nanos; }
  int64_t CoarseNanos() const override { return nanos; }

  int64_t nanos = 1'000'000'000;
};

// Every id stands for the FakeDevice's one program.
class FakePrograms final : public ProgramTable {
 public:
  Launchable Get(ProgramId) override { return {&program_}; }
  absl::StatusOr<std::unique_ptr<backend::Buffer>> FindSymbol(ProgramId,
                                                              const std::string& name) override {
    return UnknownObject("there is no variable ", name);
  }
  void Unload(ProgramId) override {}

 private:
  const backend::Program program_;
};

// What the daemon would know from the replies so far.
class Replies final : public ReplySink {
 public:
  using Key = std::pair<TimelineId, uint64_t>;
  static Key KeyOf(wire::Point point) { return {point.queue, point.value}; }

  void Send(std::string_view messages) override {
    while (!messages.empty()) {
      const auto header = wire::Take<MessageHeader>(messages);
      Note(static_cast<wire::Type>(header.type), wire::TakeBytes(messages, header.size));
    }
  }

  std::map<TimelineId, uint64_t> ended;
  std::map<Key, absl::Status> failures;
  std::map<Key, std::string> reads;
  std::map<Key, wire::Timed> timings;
  std::map<BufferId, absl::Status> failed_allocations;
  // The latest, but with all frees so far.
  wire::Memory memory{};
  absl::Status lost;

 private:
  static absl::Status ErrorIn(std::string_view bytes) {
    v1::Error error;
    EXPECT_TRUE(error.ParseFromString(bytes));
    return FromProto(error);
  }

  // Whatever is said about an operation must come before its end.
  Key Unended(wire::Point point) {
    EXPECT_GT(point.value, ended[point.queue]);
    return KeyOf(point);
  }

  void Note(wire::Type type, std::string_view body) {
    if (type == wire::Type::kProgress || type == wire::Type::kFailed) {
      const Key key = Unended(wire::Take<wire::Point>(body));
      ended[key.first] = key.second;
      if (type == wire::Type::kFailed) failures[key] = ErrorIn(body);
    } else if (type == wire::Type::kReadResult) {
      const Key key = Unended(wire::Take<wire::ReadResult>(body).point);
      reads[key] = body;
    } else if (type == wire::Type::kTimed) {
      const auto timed = wire::Take<wire::Timed>(body);
      timings[Unended(timed.point)] = timed;
    } else if (type == wire::Type::kAllocationFailed) {
      const BufferId buffer = wire::Take<wire::AllocationFailed>(body).buffer;
      failed_allocations[buffer] = ErrorIn(body);
    } else if (type == wire::Type::kMemory) {
      const uint64_t earlier = memory.frees;
      memory = wire::Take<wire::Memory>(body);
      memory.frees += earlier;
    } else {
      ASSERT_EQ(type, wire::Type::kLost);
      wire::Take<wire::Lost>(body);
      lost = ErrorIn(body);
    }
  }
};

// An operation, as the daemon's validation would encode it.
struct TestOperation {
  wire::OperationKind kind = wire::OperationKind::kBarrier;
  std::string body = {};
  std::vector<wire::Access> accesses = {};
};

struct SubmitOptions {
  std::vector<wire::Point> waits = {};
  bool coalesce = false;
  bool timed = false;
  // Why the daemon has refused it.
  absl::Status error = {};
};

class ExecutorFixture : public ::testing::Test {
 protected:
  using Mode = wire::Access::Mode;
  using Kind = wire::OperationKind;

  static constexpr TimelineId kOlderQueue{1};
  static constexpr TimelineId kQueue{2};

  template <typename... Parts>
  static std::string Encode(const Parts&... parts) {
    return (std::string(BytesOf(parts)) + ...);
  }
  template <typename T>
  static std::string EncodeAll(const std::vector<T>& items) {
    std::string bytes;
    for (const T& item : items) bytes += BytesOf(item);
    return bytes;
  }

  static TestOperation Launch(FakeDevice::Kernel kernel, wire::Range target, uint32_t digit = 0) {
    wire::Launch launch{};
    launch.kernel = kernel;
    launch.binding_count = 1;
    return {Kind::kLaunch, Encode(launch, target, digit), {{target, Mode::kModify}}};
  }
  static TestOperation Append(wire::Range target, uint32_t digit) {
    return Launch(FakeDevice::kAppendDigit, target, digit);
  }
  static TestOperation Copy(wire::Range source, wire::Range target) {
    return {Kind::kCopy,
            Encode(wire::Copy{source, target.buffer, target.offset}),
            {{source, Mode::kRead}, {target, Mode::kOverwrite}}};
  }
  // `kind` is kFill or kUpdate.
  static TestOperation Write(Kind kind, wire::Range target, const std::string& bytes) {
    return {kind, Encode(target) + bytes, {{target, Mode::kOverwrite}}};
  }
  static TestOperation Read(wire::Range source) {
    return {Kind::kRead, Encode(source), {{source, Mode::kRead}}};
  }

  void SetUp() override { Start(); }

  void Start(bool native_graphs = true) {
    executor_ = test::Must(Executor::Create(device_, programs_, imports_,
                                            {.replies = replies_,
                                             .staging = staging_,
                                             .native_graphs = native_graphs,
                                             .clock = clock_}));
    for (const TimelineId queue : {wire::kTransferQueue, kOlderQueue, kQueue})
      Send(wire::CreateQueue{queue});
  }

  template <typename Message>
  void Send(const Message& message, const std::string& tail = "") {
    test::Must(executor_->Handle(Message::kType, Encode(message) + tail));
  }

  // Returns the whole buffer.
  wire::Range Allocate(uint64_t size = sizeof(uint32_t), bool zero = true,
                       v1::MemoryType type = v1::MEMORY_TYPE_DEVICE_LOCAL) {
    const BufferId id{++sequence_};
    Send(wire::Allocate{id, size, static_cast<uint32_t>(type), zero, /*share=*/0});
    return {id, 0, size};
  }

  wire::Point Submit(TimelineId queue, const TestOperation& operation,
                     const SubmitOptions& options = {}) {
    const std::string error = options.error.ok() ? "" : ToProto(options.error).SerializeAsString();
    wire::Operation header{};
    header.point = {queue, ++submitted_[queue]};
    header.kind = operation.kind;
    header.coalesce = options.coalesce;
    header.timed = options.timed;
    header.wait_count = options.waits.size();
    header.access_count = operation.accesses.size();
    header.error_bytes = error.size();
    header.submitter = {.caller = 1, .sequence = ++sequence_};
    Send(header, EncodeAll(options.waits) + EncodeAll(operation.accesses) + error + operation.body);
    return header.point;
  }

  // Lets the device finish all work, and takes the replies.
  void Settle() {
    test::Must(executor_->Poll());
    device_.Run();
    test::Must(executor_->Poll());
  }

  absl::Status Outcome(wire::Point point) {
    Settle();
    EXPECT_GE(replies_.ended[point.queue], point.value);
    return replies_.failures[Replies::KeyOf(point)];
  }

  std::string Contents(wire::Range source) {
    Settle();
    const wire::Point read = Submit(kQueue, Read(source));
    test::Must(Outcome(read));
    return replies_.reads.at(Replies::KeyOf(read));
  }

  uint32_t Word(wire::Range source) {
    const std::string bytes = Contents(source);
    std::string_view view = bytes;
    return wire::Take<uint32_t>(view);
  }

  FakeClock clock_;
  FakeDevice device_;
  FakePrograms programs_;
  PendingImports imports_;
  Replies replies_;
  std::vector<char> staging_ = std::vector<char>(4096);
  std::unique_ptr<Executor> executor_;

 private:
  std::map<TimelineId, uint64_t> submitted_;
  uint64_t sequence_ = 0;
};

}  // namespace acceld::worker
