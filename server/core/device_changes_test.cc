// Devices that appear and disappear while the core runs.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "server/core/accounting/budgets.h"
#include "server/core/catalog/catalog.h"
#include "server/core/process/probe.h"
#include "server/core/tenancy/policy.h"
#include "server/core/testing/core_fixture.h"
#include "server/protocol/wire.h"
#include "tests/support/matchers.h"

namespace acceld::core {
namespace {

using test::Fails;
using ::testing::ElementsAre;

class DeviceChangesTest : public CoreFixture {
 protected:
  absl::Status Find(std::vector<worker::ProbeResult> probes) {
    return core().UpdateDevices(std::move(probes));
  }

  // Each as NAME=UUID@INDEX.
  std::vector<std::string> Devices() {
    std::vector<std::string> devices;
    const auto catalog = core().catalog();
    for (const CatalogDevice& device : catalog->devices())
      devices.push_back(
          absl::StrCat(device.info.name(), "=", device.info.uuid(), "@", device.index));
    return devices;
  }
};

TEST_F(DeviceChangesTest, AGpuKeepsItsNameWhenItsIndexChanges) {
  Start();
  ASSERT_OK(Find({ProbeOf({"b"})}));
  EXPECT_THAT(Devices(), ElementsAre("dummy:1=b@0"));
  ASSERT_OK(Find({ProbeOf({"c", "d", "b"})}));
  EXPECT_THAT(Devices(), ElementsAre("dummy:0=c@0", "dummy:2=d@1", "dummy:1=b@2"));
}

TEST_F(DeviceChangesTest, ANewDeviceHasTheBudgetsThatTheRulesAndItsTenantGiveIt) {
  const Policy policy{.name = "all", .hard_budgets = {{"cuda", Amount{.percent = 25}}}};
  Start({}, {.hard = {"cuda:0=50%", "dummy=50%"}}, {.tenants = {policy}, .anonymous = "all"});
  TestClient& client = NewClient();
  EXPECT_TRUE(Fails(client.TryOpen("cuda"), v1::ERROR_REASON_NO_DEVICE));
  ASSERT_OK(Find({ProbeOf({"c"}, v1::BACKEND_KIND_CUDA), ProbeOf({"a"})}));

  EXPECT_EQ(BudgetOf("cuda:0").hard_limit_bytes(), kGpuBytes / 2);
  EXPECT_EQ(BudgetOf("dummy").hard_limit_bytes(), kGpuBytes / 2);
  client.Send("allocate_buffer { id: 1 device: $0 size: 272 }", client.Open("cuda").id);
  EXPECT_TRUE(Fails(client.TakeRejection(), v1::ERROR_REASON_OUT_OF_MEMORY, "tenant:all/cuda",
                    "256 bytes"));
}

TEST_F(DeviceChangesTest, ADeviceThatHasGoneServesTheSessionsThatHaveItAndNoOthers) {
  Start({}, {.hard = {"heap:a=512"}});
  TestClient& client = NewClient();
  const OpenedDevice device = client.Open("dummy:0");
  client.Send("allocate_buffer { id: 1 device: $0 size: 64 }", device.id);
  ASSERT_OK(Find({ProbeOf({"b"})}));

  EXPECT_TRUE(Fails(NewClient().TryOpen("dummy:0"), v1::ERROR_REASON_NO_DEVICE, "[dummy:1]"));
  client.Send("allocate_buffer { id: 2 device: $0 size: 64 }", device.id);
  EXPECT_EQ(device.worker.Sent<wire::Allocate>().size(), 2U);
  EXPECT_EQ(BudgetOf("heap:a").used_bytes(), 128U);
  EXPECT_EQ(BudgetOf("heap:a").hard_limit_bytes(), 512U);
  device.worker.Exit(DeviceLost("it fell off the bus"));
  EXPECT_EQ(BudgetOf("heap:a").name(), "");
}

TEST_F(DeviceChangesTest, ANameThatPassesToAnotherGpuOpensThatGpu) {
  Start();
  TestClient& client = NewClient();
  const OpenedDevice before = client.Open("dummy:0");
  ASSERT_OK(Find({ProbeOf({"a", "b"})}));
  EXPECT_EQ(client.Open("dummy:0").id, before.id);
  ASSERT_OK(Find({ProbeOf({"c", "b"})}));
  EXPECT_NE(client.Open("dummy:0").id, before.id);
}

TEST_F(DeviceChangesTest, AProbeThatHungOrCrashedRemovesNothing) {
  Start();
  worker::ProbeResult failed = ProbeOf({});
  failed.inconclusive = true;
  ASSERT_OK(Find({failed}));
  EXPECT_THAT(Devices(), ElementsAre("dummy:0=a@0", "dummy:1=b@1"));
  ASSERT_OK(Find({ProbeOf({})}));
  EXPECT_TRUE(Devices().empty());
}

TEST_F(DeviceChangesTest, RulesThatANewDeviceMakesImpossibleChangeNothing) {
  Start({}, {.soft = {"cuda=1000"}, .hard = {"cuda=50%"}});
  EXPECT_TRUE(test::IsInvalid(Find({ProbeOf({"c"}, v1::BACKEND_KIND_CUDA)}), "above its hard"));
  EXPECT_THAT(Devices(), ElementsAre("dummy:0=a@0", "dummy:1=b@1"));
  EXPECT_EQ(BudgetOf("cuda").name(), "");
}

}  // namespace
}  // namespace acceld::core
