// Failures follow the data: what they stop, what they leave alone, and how a client goes on.
#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <future>
#include <latch>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/buffer.h"
#include "acceld/client.h"
#include "acceld/device.h"
#include "acceld/graph.h"
#include "acceld/program.h"
#include "acceld/sync_point.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "tests/e2e/daemon_test.h"
#include "tests/support/fixtures.h"
#include "tests/support/matchers.h"

namespace acceld::test {
namespace {

constexpr std::string_view kTwice = R"(
ACCELD_KERNEL void twice(const acceld_group* g, const uint32_t* x, uint32_t* y) { *y = 2 * *x; })";

class Failure : public DaemonTest {
 protected:
  void SetUp() override {
    Start({}, "cpu,dummy");
    session_ = NewSession();
    cpu_ = session().OpenDevice("cpu");
    twice_ = Must(cpu().Load(v1::KERNEL_FORMAT_C, kTwice)).GetKernel();
  }

  const Session& session() const { return *session_; }
  const Device& cpu() const { return *cpu_; }
  Queue queue() const { return cpu().queue(); }
  Buffer Word(uint32_t value = 0) const { return Must(cpu().Upload(Words{value})); }
  SyncPoint Twice(const Buffer& x, const Buffer& y, Queue::Waits waits = {}) const {
    return queue().Launch(*twice_, kOneThread, {x, y}, waits);
  }
  SyncPoint FailedPoint() const {
    const Gate gate = Must(session().CreateGate());
    EXPECT_OK(gate.Fail("no input"));
    return gate.point();
  }
  template <typename Result>
  static testing::AssertionResult HasNoInput(const Result& result) {
    return Fails(result, v1::ERROR_REASON_GATE_FAILED, "no input");
  }

  absl::StatusOr<Session> session_;
  absl::StatusOr<Device> cpu_;
  absl::StatusOr<Kernel> twice_;
};

TEST_F(Failure, EveryReaderIsToldAndIndependentWorkRuns) {
  const Buffer x = Word(1);
  const Buffer y = Word();
  const Buffer z = Word();
  const Buffer independent = Word();
  Twice(x, y, {FailedPoint()});
  Twice(y, z);
  EXPECT_OK(Twice(x, independent).Wait());
  EXPECT_TRUE(HasNoInput(cpu().Synchronize()));
  EXPECT_OK(cpu().Synchronize());
  for (const Buffer& lacking : {y, z, z}) EXPECT_TRUE(HasNoInput(lacking.Read<uint32_t>()));
  EXPECT_TRUE(HasNoInput(z.Share("z")));
  EXPECT_TRUE(HasNoInput(queue().Copy(z, Word()).Wait()));
  EXPECT_EQ(Contents(x), Words{1});
  EXPECT_EQ(Contents(independent), Words{2});

  Twice(x, y);
  Twice(y, z);
  EXPECT_EQ(Contents(z), Words{4});
  EXPECT_OK(cpu().Synchronize());
}

TEST_F(Failure, OnlyTheRangeIsFailedUntilItIsWrittenOrRecovered) {
  const Buffer buffer = Must(cpu().Upload(Words{1, 2, 3, 4, 5}));
  queue().Fill(buffer.Slice(4, 12), 9U, {FailedPoint()});
  uint32_t word = 0;
  EXPECT_OK(buffer.Read(&word, 4, {.offset = 16}));
  EXPECT_EQ(word, 5U);
  ASSERT_OK(buffer.Write(Words{7}, {.offset = 4}));
  queue().Fill(buffer.Slice(8, 4), 8U);
  EXPECT_TRUE(HasNoInput(buffer.Read<uint32_t>()));
  queue().Recover(buffer);
  EXPECT_EQ(Contents(buffer), (Words{1, 7, 8, 4, 5}));
}

TEST_F(Failure, ACorrectedCallGoesOnWithTheSameBuffers) {
  const Buffer x = Word(1);
  const Buffer y = Word();
  queue().Launch(*twice_, kOneThread, {x});
  EXPECT_TRUE(IsInvalid(x.Read<uint32_t>(), "takes 2 arguments"));
  queue().Launch(*twice_, {.grid = 0, .block = 1}, {x, y});
  EXPECT_EQ(Contents(x), Words{1});
  EXPECT_TRUE(IsInvalid(y.Read<uint32_t>(), "the grid is 0"));
  EXPECT_TRUE(IsInvalid(y.Read<uint32_t>(), "the grid is 0"));
  Twice(x, y);
  EXPECT_EQ(Contents(y), Words{2});

  EXPECT_TRUE(IsInvalid(queue().Fill(y.Slice(0, 8), 0U).Wait(), "outside buffer"));
  EXPECT_EQ(Contents(y), Words{2});
}

TEST_F(Failure, ARefusedOperationStillOrdersItsQueueAfterItsWaits) {
  const Buffer x = Word();
  const Buffer y = Word();
  const Gate gate = Must(session().CreateGate());
  const SyncPoint filled = Must(cpu().CreateQueue()).Fill(x, 3U, {gate.point()});
  queue().Launch(*twice_, kOneThread, {}, {filled});
  EXPECT_TRUE(Fails(Twice(x, y).Wait(kBriefly), v1::ERROR_REASON_TIMEOUT));
  ASSERT_OK(gate.Signal());
  EXPECT_EQ(Contents(y), Words{6});
}

TEST_F(Failure, OneThreadsMistakeIsNotReportedToAnother) {
  const Buffer x = Word(1);
  const Buffer y = Word();
  std::latch submitted(1);
  std::latch checked(1);
  const std::jthread careless([&] {
    Twice(x, y, {FailedPoint()});
    submitted.count_down();
    checked.wait();
    EXPECT_TRUE(HasNoInput(cpu().Synchronize()));
  });
  submitted.wait();
  EXPECT_OK(queue().Barrier().Wait());
  EXPECT_OK(cpu().Synchronize());
  checked.count_down();
}

TEST_F(Failure, EachThreadIsToldBeforeItsKernelMayTakeFailedBytes) {
  const Buffer y = Word();
  EXPECT_TRUE(HasNoInput(Twice(Word(1), y, {FailedPoint()}).Wait()));
  std::async(std::launch::async, [&] {
    EXPECT_TRUE(HasNoInput(Twice(Word(2), y).Wait()));
    EXPECT_OK(Twice(Word(2), y).Wait());
  }).get();
  EXPECT_EQ(Contents(y), Words{4});
}

TEST_F(Failure, CrossesDevicesWithCopies) {
  const Device dummy = Must(session().OpenDevice("dummy"));
  const Buffer near = Word();
  queue().Fill(near, 1U, {FailedPoint()});
  for (const Queue& copier : {queue(), dummy.queue()}) {
    const Buffer far = Must(dummy.Allocate(4));
    copier.Copy(near, far, {queue().Barrier()});
    EXPECT_TRUE(HasNoInput(far.Read<uint32_t>()));
    // Now the barrier succeeds, and only the source stands in the way.
    const Buffer other = Must(dummy.Allocate(4));
    copier.Copy(near, other, {queue().Barrier()});
    EXPECT_TRUE(HasNoInput(other.Read<uint32_t>()));
    copier.Copy(Word(5), far);
    EXPECT_EQ(Contents(far), Words{5});
  }
}

TEST_F(Failure, OfALostDeviceReachesWhatItWasToCopyElsewhere) {
  const Device dummy = Must(session().OpenDevice("dummy"));
  const Buffer source = Must(dummy.Allocate(4));
  const Buffer target = Word();
  const Kernel crash = Scripted(dummy, "crash() crash");
  dummy.queue().Launch(crash, kOneThread, {});
  dummy.queue().Copy(source, target);
  EXPECT_TRUE(Fails(target.Read<uint32_t>(), v1::ERROR_REASON_DEVICE_LOST, "dummy:0"));
  queue().Fill(target, 1U);
  EXPECT_EQ(Contents(target), Words{1});
}

TEST_F(Failure, AReplayIsStoppedOnlyByBytesThatItsOwnNodesDoNotWrite) {
  const Buffer x = Word(1);
  const Buffer middle = Word();
  const Buffer y = Word();
  GraphRecorder recorder = cpu().Record();
  recorder.Copy(x, middle);
  recorder.Copy(middle, y);
  const Graph graph = Must(recorder.Finish());
  queue().Replay(graph, {}, {FailedPoint()});
  EXPECT_TRUE(HasNoInput(y.Read<uint32_t>()));
  queue().Replay(graph);
  EXPECT_EQ(Contents(y), Words{1});

  const Buffer other_x = Word();
  const Buffer other_y = Word();
  queue().Fill(other_x, 1U, {FailedPoint()});
  queue().Replay(graph, GraphPatches().Replace(x, other_x).Replace(y, other_y));
  EXPECT_TRUE(HasNoInput(other_y.Read<uint32_t>()));
  EXPECT_EQ(Contents(y), Words{1});

  queue().Replay(graph, GraphPatches().Replace(other_x, x));
  EXPECT_TRUE(IsInvalid(y.Read<uint32_t>(), "was not recorded with"));
}

TEST_F(Failure, ReachesBuffersThatAKernelHasByAddress) {
  const Kernel poke = Must(
      Must(cpu().Load(v1::KERNEL_FORMAT_C,
                      "ACCELD_KERNEL void poke(const acceld_group* g, uint32_t* at) { *at = 7; }"))
          .GetKernel());
  const Buffer hidden = Word();
  const uint64_t address = Must(hidden.Address());
  Twice(Word(), Word(), {FailedPoint()});
  EXPECT_EQ(Contents(hidden), Words{0});
  queue().Launch(poke, kOneThread, {address}, {FailedPoint()});
  EXPECT_TRUE(HasNoInput(hidden.Read<uint32_t>()));
  queue().Launch(poke, kOneThread, {address});
  EXPECT_EQ(Contents(hidden), Words{7});
}

TEST_F(Failure, StopsMappingsOverTheNetworkAndInSharedMemory) {
  for (const Session& client : {NewSession(), LocalSession()}) {
    const Device device = Must(client.OpenDevice("cpu"));
    const Buffer buffer = Must(device.Allocate(8, {.memory_type = v1::MEMORY_TYPE_HOST_VISIBLE}));
    const Mapping mapping = Must(buffer.Map());
    const Gate gate = Must(client.CreateGate());
    ASSERT_OK(gate.Fail("no input"));
    device.queue().Fill(buffer.Slice(4), 1U, {gate.point()});
    EXPECT_TRUE(HasNoInput(mapping.Invalidate()));
    EXPECT_OK(device.Synchronize());
    EXPECT_TRUE(HasNoInput(mapping.Invalidate()));
    EXPECT_OK(mapping.Invalidate(0, 4));
    mapping.As<uint32_t>()[1] = 6;
    ASSERT_OK(mapping.Flush());
    EXPECT_EQ(Contents(buffer), (Words{0, 6}));
  }
}

TEST_F(Failure, NoneIsDroppedUncounted) {
  for (const int count : {2000, 10'000}) {
    const Device device = Open("cpu");
    std::vector<Buffer> buffers;
    buffers.reserve(count);
    for (int i = 0; i < count; ++i) buffers.push_back(device.AllocateAsync(uint64_t{1} << 50));
    int reported = 0;
    for (absl::Status error; !(error = device.Synchronize(kTestTimeout)).ok();) {
      int more = 1;
      if (ReasonOf(error) != v1::ERROR_REASON_OUT_OF_MEMORY)
        more = std::stoi(std::string(error.message()));
      reported += more;
    }
    EXPECT_EQ(reported, count);
  }
}

TEST_F(Failure, ManyBetweenSuccessesKeepTheirOwnOutcomes) {
  const Buffer good = Word();
  const Buffer bad = Word();
  std::vector<SyncPoint> points;
  for (uint32_t i = 0; i < 3000; ++i) {
    points.push_back(queue().Fill(good, i));
    points.push_back(queue().Fill(bad.Slice(0, 8), i));
  }
  for (size_t i = 0; i < points.size(); ++i) ASSERT_EQ(points[i].Wait().ok(), i % 2 == 0) << i;
  EXPECT_EQ(Contents(good), Words{2999});
}

}  // namespace
}  // namespace acceld::test
