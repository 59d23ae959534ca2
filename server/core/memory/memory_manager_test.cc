// When buffers are charged, freed and refunded.
#include "server/core/memory/memory_manager.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "server/core/testing/core_fixture.h"
#include "server/protocol/wire.h"
#include "tests/support/matchers.h"

namespace acceld::core {
namespace {

using test::Fails;
using test::Must;

constexpr std::string_view kAllocate = "allocate_buffer { id: $0 device: $1 size: $2 }";

class MemoryManagerTest : public CoreFixture {
 protected:
  uint64_t Used() const { return BudgetOf("dummy:0").used_bytes(); }

  // Has the worker confirm `frees`, and say that its pool keeps `idle_bytes`.
  static absl::Status Report(const OpenedDevice& device, uint64_t frees, uint64_t idle_bytes = 0) {
    wire::Memory report{.frees = frees, .overheads = {}};
    report.overheads[v1::MEMORY_TYPE_DEVICE_LOCAL].idle_bytes = idle_bytes;
    return device.worker.Say({report});
  }
};

TEST_F(MemoryManagerTest, ABufferIsFreedAfterItsLastUseAndRefundedWhenTheWorkerSaysSo) {
  Start();
  TestClient& client = NewClient();
  const OpenedDevice device = client.Open();
  client.Send(kAllocate, 1, device.id, 100);
  ASSERT_EQ(device.worker.Sent<wire::Allocate>().size(), 1U);
  EXPECT_EQ(device.worker.Sent<wire::Allocate>()[0].size, 7 * kGranularity);
  client.Send("submit { queue: $0 fill { range { buffer: 1 } } }", device.queue);
  client.Send("free_buffer { buffer: 1 }");
  EXPECT_TRUE(device.worker.Sent<wire::Free>().empty());

  device.Finish(1);
  EXPECT_EQ(device.worker.Sent<wire::Free>().size(), 1U);
  EXPECT_EQ(Used(), 7 * kGranularity);
  Must(Report(device, /*frees=*/1));
  EXPECT_EQ(Used(), 0U);
  EXPECT_TRUE(Fails(Report(device, /*frees=*/1), v1::ERROR_REASON_INTERNAL, "1 frees of 0"));
}

TEST_F(MemoryManagerTest, AllocationsWaitInOrderForAnEarlierFreeAndSoDoesTheirWork) {
  Start();
  TestClient& client = NewClient();
  const OpenedDevice device = client.Open();
  client.Send(kAllocate, 1, device.id, 800);
  client.Send("free_buffer { buffer: 1 }");
  client.Send(kAllocate, 2, device.id, 800);
  // This one would fit now, but must not take what the one before it needs.
  client.Send(kAllocate, 3, device.id, 16);
  client.Send("submit { queue: $0 fill { range { buffer: 2 } } }", device.queue);
  Advance(absl::Seconds(5));
  EXPECT_EQ(device.worker.Sent<wire::Allocate>().size(), 1U);
  EXPECT_TRUE(device.worker.Operations().empty());

  Must(Report(device, /*frees=*/1));
  const auto sent = device.worker.Sent<wire::Allocate>();
  ASSERT_EQ(sent.size(), 3U);
  EXPECT_EQ(sent[1].buffer, BufferId{2});
  EXPECT_EQ(device.worker.Operations().size(), 1U);
  EXPECT_EQ(Used(), 816U);
  EXPECT_OK(client.TakeRejection());
}

TEST_F(MemoryManagerTest, NothingWaitsForABufferThatIsStillMapped) {
  Start();
  TestClient& client = NewClient();
  const OpenedDevice device = client.Open();
  client.Send(
      "allocate_buffer { id: 1 device: $0 size: 800 memory_type: MEMORY_TYPE_HOST_VISIBLE }",
      device.id);
  client.Send("map_buffer { id: 2 range { buffer: 1 } }");
  client.Send("free_buffer { buffer: 1 }");
  client.Send(kAllocate, 3, device.id, 800);
  EXPECT_TRUE(Fails(client.TakeRejection(), v1::ERROR_REASON_OUT_OF_MEMORY, "224 bytes left"));
  EXPECT_TRUE(device.worker.Sent<wire::Free>().empty());
  client.Send("unmap_buffer { mapping: 2 }");
  EXPECT_EQ(device.worker.Sent<wire::Free>().size(), 1U);
}

TEST_F(MemoryManagerTest, AnotherSessionsPoolIsTrimmedForAnAllocation) {
  Start();
  TestClient& client = NewClient();
  const OpenedDevice device = client.Open();
  const OpenedDevice neighbour = NewClient().Open();
  Must(Report(neighbour, /*frees=*/0, /*idle_bytes=*/800));
  client.Send(kAllocate, 1, device.id, 800);
  Advance(absl::Milliseconds(10));
  EXPECT_FALSE(neighbour.worker.Sent<wire::Trim>().empty());
  EXPECT_TRUE(device.worker.Sent<wire::Allocate>().empty());

  Must(Report(neighbour, /*frees=*/0, /*idle_bytes=*/0));
  Advance(absl::Milliseconds(10));
  EXPECT_EQ(device.worker.Sent<wire::Allocate>().size(), 1U);
  EXPECT_OK(client.TakeRejection());
}

TEST_F(MemoryManagerTest, APoolThatIsNeverTrimmedDelaysAnAllocationOnlySoLong) {
  Start();
  TestClient& client = NewClient();
  const OpenedDevice device = client.Open();
  Must(Report(NewClient().Open(), /*frees=*/0, /*idle_bytes=*/800));
  client.Send(kAllocate, 1, device.id, 800);
  Advance(kTrimTimeout - absl::Milliseconds(1));
  EXPECT_OK(client.TakeRejection());
  Advance(absl::Milliseconds(10));
  EXPECT_TRUE(Fails(client.TakeRejection(), v1::ERROR_REASON_OUT_OF_MEMORY, "224 bytes left"));
}

TEST_F(MemoryManagerTest, AnAllocationThatTheDriverRefusesIsRefundedOnce) {
  Start();
  TestClient& client = NewClient();
  const OpenedDevice device = client.Open();
  client.Send(kAllocate, 1, device.id, 64);
  client.Send(kAllocate, 2, device.id, 32);
  Must(device.worker.Say({wire::AllocationFailed{BufferId{1}},
                          MakeError(v1::ERROR_REASON_OUT_OF_MEMORY, "the driver is full")}));
  EXPECT_TRUE(Fails(client.TakeRejection(), v1::ERROR_REASON_OUT_OF_MEMORY, "the driver is full"));
  EXPECT_EQ(Used(), 32U);
  client.Send("free_buffer { buffer: 1 }");
  Must(Report(device, /*frees=*/1));
  EXPECT_EQ(Used(), 32U);
  EXPECT_EQ(client.session().Describe().buffer_bytes(), 32U);
}

TEST_F(MemoryManagerTest, AClosedDeviceStaysChargedUntilItsWorkerHasGone) {
  Start();
  TestClient& client = NewClient();
  const OpenedDevice device = client.Open();
  client.Send(kAllocate, 1, device.id, 64);
  client.Send("close_device { device: $0 }", device.id);
  EXPECT_TRUE(Fails(device.worker.killed(), v1::ERROR_REASON_DEVICE_LOST, "closed"));
  EXPECT_EQ(Used(), 64U);
  device.worker.Exit(absl::OkStatus());
  EXPECT_EQ(Used(), 0U);
  EXPECT_EQ(BudgetOf("heap:host").used_bytes(), 0U);
}

}  // namespace
}  // namespace acceld::core
