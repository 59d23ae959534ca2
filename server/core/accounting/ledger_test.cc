#include "server/core/accounting/ledger.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <random>
#include <span>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/session.pb.h"
#include "server/core/accounting/budgets.h"
#include "server/core/catalog/catalog.h"
#include "server/core/process/probe.h"
#include "tests/support/matchers.h"

namespace acceld::core {
namespace {

using test::Must;

std::shared_ptr<Account> NewAccount(int number, uint64_t hard) {
  return std::make_shared<Account>(absl::StrCat(number), v1::Budget::SCOPE_DEVICE,
                                   Limits{hard / 2, hard});
}

void CheckAgainstModel(uint32_t seed) {
  constexpr int kAccounts = 4;
  std::mt19937 random(seed);
  std::map<std::string, bool> announced_over;
  Ledger ledger([&](const v1::PressureEvent& event) {
    const bool over = event.level() == v1::PressureEvent::LEVEL_SOFT;
    EXPECT_NE(std::exchange(announced_over[event.budget().name()], over), over);
  });
  std::array<std::shared_ptr<Account>, kAccounts> accounts;
  std::array<uint64_t, kAccounts> limits{};
  for (int i = 0; i < kAccounts; ++i) accounts[i] = NewAccount(i, limits[i] = 200 + random() % 800);

  // Reservation m is charged to the accounts whose bits are set in m.
  std::array<std::unique_ptr<Reservation>, 1 << kAccounts> reservations;
  std::array<uint64_t, 1 << kAccounts> charged{};
  const auto used = [&](int account) {
    uint64_t sum = 0;
    for (size_t m = 0; m < charged.size(); ++m) sum += (m >> account & 1) * charged[m];
    return sum;
  };
  for (int step = 0; step < 500; ++step) {
    const size_t m = 1 + random() % (charged.size() - 1);
    const uint64_t bytes = random() % 20 == 0 ? UINT64_MAX - random() % 3 : random() % 150;
    std::vector<std::shared_ptr<Account>> path;
    uint64_t available = UINT64_MAX;
    for (int i = 0; i < kAccounts; ++i) {
      if ((m >> i & 1) == 0) continue;
      path.push_back(accounts[i]);
      available = std::min(available, limits[i] - std::min(limits[i], used(i)));
    }
    if (reservations[m] == nullptr || random() % 5 == 0) {
      reservations[m] = std::make_unique<Reservation>(ledger, path);
      charged[m] = 0;
    } else if (random() % 4 == 0) {
      reservations[m]->Resize(charged[m] = bytes % 300);
    } else {
      const auto shortage = reservations[m]->TryGrow(bytes);
      ASSERT_EQ(shortage.has_value(), bytes > available);
      ASSERT_EQ(shortage.value_or(Shortage{.available = available}).available, available);
      if (!shortage) charged[m] += bytes;
    }
    for (int i = 0; i < kAccounts; ++i) {
      ASSERT_EQ(ledger.Describe(*accounts[i]).used_bytes(), used(i));
      ASSERT_EQ(announced_over[accounts[i]->name()], used(i) > limits[i] / 2);
    }
  }
}

TEST(Ledger, AgreesWithItsModel) {
  for (uint32_t seed = 0; seed < 50; ++seed) {
    SCOPED_TRACE(seed);
    ASSERT_NO_FATAL_FAILURE(CheckAgainstModel(seed));
  }
}

TEST(Ledger, RacingThreadsNeverPassALimit) {
  Ledger ledger([](const v1::PressureEvent&) {});
  const auto shared = NewAccount(0, 100);
  {
    std::array<std::jthread, 4> threads;
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int i = 0; i < 5000; ++i) {
          Reservation reservation(ledger, {NewAccount(1, 1000), shared});
          reservation.TryGrow(40);
          ASSERT_LE(ledger.Describe(*shared).used_bytes(), 80U);
        }
      });
    }
  }
  EXPECT_EQ(ledger.Describe(*shared).used_bytes(), 0U);
}

worker::ProbeResult Gpu(v1::BackendKind backend, const std::string& uuid, uint64_t size) {
  worker::ProbeResult probe;
  probe.driver.set_backend(backend);
  v1::Device& device = probe.devices.emplace_back();
  device.set_uuid(uuid);
  device.set_pci_address("0000:01:00.0");
  device.mutable_limits()->set_allocation_granularity(1);
  device.add_heaps()->set_id(uuid);
  device.mutable_heaps(0)->set_size_bytes(size);
  return probe;
}

TEST(Budgets, OneGpuUnderTwoBackendsIsOneHeap) {
  for (const char* vulkan_uuid : {"same", "other"}) {
    const Catalog catalog({Gpu(v1::BACKEND_KIND_CUDA, "same", 1000),
                           Gpu(v1::BACKEND_KIND_VULKAN, vulkan_uuid, 1010)});
    const Budgets budgets = Must(Budgets::Create(catalog, {.hard = {"vulkan=50%"}}));
    Ledger ledger([](const v1::PressureEvent&) {});
    Reservation cuda(ledger, budgets.AccountsOf(catalog.devices()[0].info, 0));
    Reservation vulkan(ledger, budgets.AccountsOf(catalog.devices()[1].info, 0));
    EXPECT_EQ(budgets.LimitOf(catalog.devices()[1].info), 500U);
    ASSERT_FALSE(cuda.TryGrow(700).has_value());
    EXPECT_EQ(vulkan.TryGrow(400).value_or(Shortage()).available, 300U);
  }
}

TEST(Budgets, AGpuWithTwoDriversForOneApiIsOneHeap) {
  std::vector probes = {
      Gpu(v1::BACKEND_KIND_ROCM, "hip", 1000), Gpu(v1::BACKEND_KIND_VULKAN, "mesa", 1000),
      Gpu(v1::BACKEND_KIND_OPENCL, "made-up", 1000), Gpu(v1::BACKEND_KIND_OPENGL, "mesa", 1000)};
  probes[1].devices.push_back(probes[1].devices[0]);
  probes[1].devices[1].set_driver_version("AMDVLK");
  probes[2].devices.push_back(probes[1].devices[0]);
  probes[2].devices[1].set_driver_version("rusticl");
  probes[3].devices[0].clear_pci_address();
  const Catalog catalog(probes);
  ASSERT_EQ(catalog.devices().size(), 6U);
  for (const CatalogDevice& device : catalog.devices())
    EXPECT_EQ(device.info.heaps(0).id(), "hip") << device.info.name();
}

TEST(Budgets, BackendsThatKnowLessOfAGpuTakeItsIdentityFromTheFirst) {
  std::vector probes = {
      Gpu(v1::BACKEND_KIND_CUDA, "gpu", 1000), Gpu(v1::BACKEND_KIND_OPENCL, "made-up", 990),
      Gpu(v1::BACKEND_KIND_OPENGL, "gpu", 7), Gpu(v1::BACKEND_KIND_WGPU, "elsewhere", 50)};
  probes[0].devices[0].set_type(v1::DEVICE_TYPE_DISCRETE_GPU);
  v1::Device& mistaken = probes[2].devices[0];
  mistaken.clear_pci_address();
  mistaken.set_unified_memory(true);
  mistaken.mutable_heaps(0)->set_id("host");
  mistaken.mutable_heaps(0)->add_memory_types(v1::MEMORY_TYPE_DEVICE_LOCAL);
  mistaken.mutable_heaps(0)->add_memory_types(v1::MEMORY_TYPE_HOST_CACHED);
  probes[3].devices[0].set_pci_address("0000:02:00.0");
  const Catalog catalog(probes);
  for (const CatalogDevice& device : std::span(catalog.devices()).first(3)) {
    EXPECT_EQ(device.info.uuid(), "gpu");
    EXPECT_EQ(device.info.type(), v1::DEVICE_TYPE_DISCRETE_GPU);
    EXPECT_EQ(device.info.heaps(0).id(), "gpu");
    EXPECT_EQ(device.info.heaps(0).size_bytes(), 990U);
  }
  EXPECT_EQ(catalog.devices()[2].HeapOf(v1::MEMORY_TYPE_DEVICE_LOCAL), 0);
  EXPECT_EQ(catalog.devices()[2]
                .info.heaps(catalog.devices()[2].HeapOf(v1::MEMORY_TYPE_HOST_CACHED))
                .id(),
            "host");
  EXPECT_EQ(catalog.devices()[3].info.heaps(0).id(), "elsewhere");
}

TEST(Budgets, BadRulesAreNamed) {
  const Catalog catalog({Gpu(v1::BACKEND_KIND_CUDA, "gpu", 1000)});
  for (const char* rule :
       {"cuda", "cuda=8G", "cuda=101%", "cuda=nan%", "cdua=1", "session=5%", "vulkan=x"}) {
    EXPECT_TRUE(test::IsInvalid(Budgets::Create(catalog, {.hard = {rule}}), rule));
  }
  EXPECT_TRUE(
      test::IsInvalid(Budgets::Create(catalog, {.soft = {"cuda=6"}, .hard = {"cuda=5"}}), "above"));
  EXPECT_OK(Budgets::Create(catalog, {.hard = {"vulkan:3=50%"}}));
}

}  // namespace
}  // namespace acceld::core
