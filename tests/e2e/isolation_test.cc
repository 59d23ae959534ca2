// One session's crash, hang or size never reaches another, or the daemon.
#include <gtest/gtest.h>
#include <sched.h>

#include <csignal>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "acceld/buffer.h"
#include "acceld/client.h"
#include "acceld/device.h"
#include "acceld/program.h"
#include "acceld/sync_point.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/text.h"
#include "tests/e2e/daemon_test.h"
#include "tests/support/fixtures.h"
#include "tests/support/kernels.h"
#include "tests/support/matchers.h"

namespace acceld::test {
namespace {

// Kernels `spin`, `store` and `check`, which hang, write to a wild address and fail an assert.
Program Faults(const Device& device) {
  if (device.info().backend() == v1::BACKEND_KIND_CUDA) {
    return Must(device.Load(v1::KERNEL_FORMAT_CUDA, R"(
      __global__ void spin(volatile int* x) { while (*x == 0) {} }
      __global__ void store(int* x) { *(int*)(size_t)(*x + 16) = 1; }
      __global__ void check(int* x) { assert(*x == 12345); })"));
  }
  return Must(device.Load(v1::KERNEL_FORMAT_C, R"(
    #include <assert.h>
    ACCELD_KERNEL void spin(const acceld_group* g, volatile int* x) { while (*x == 0) {} }
    ACCELD_KERNEL void store(const acceld_group* g, int* x) { *(int*)(size_t)(*x + 16) = 1; }
    ACCELD_KERNEL void check(const acceld_group* g, int* x) { assert(*x == 12345); })"));
}

SyncPoint RunFault(const Device& device, std::string_view name) {
  return device.queue().Launch(Must(Faults(device).GetKernel(name)), kOneThread,
                               {Must(device.Allocate(4))});
}

class Isolation : public BackendTest {
 protected:
  static constexpr uint32_t kRounds = 100'000;

  static void ExpectWorks(const Device& device) {
    const Buffer state = Must(device.Upload(Words{3}));
    device.queue().Launch(Compiled(device, "churn"), kOneThread, {state, kRounds});
    EXPECT_EQ(Contents(state), Words{Churned(3, kRounds)});
  }
};

TEST_P(Isolation, AFaultLosesOnlyItsOwnDevice) {
  const Device bystander = Open(GetParam());
  const Kernel churn = Compiled(bystander, "churn");
  const Buffer state = Must(bystander.Upload(Words{1}));
  const Session session = NewSession();
  const bool cuda = GetParam() == "cuda";
  uint32_t launches = 0;
  for (const auto& [fault, cause] :
       {std::pair("store", cuda ? "ILLEGAL_ADDRESS" : "SIGSEGV"), {"check", "*x == 12345"}}) {
    const Device device = Must(session.OpenDevice(GetParam()));
    const Buffer buffer = Must(device.Allocate(4));
    const SyncPoint crash = RunFault(device, fault);
    const SyncPoint later = device.queue().Barrier();
    // The other session has work in flight from before the fault until after it.
    do {
      for (int i = 0; i < 4; ++i, ++launches)
        bystander.queue().Launch(churn, kOneThread, {state, kRounds});
    } while (ReasonOf(crash.Wait(absl::Milliseconds(2))) == v1::ERROR_REASON_TIMEOUT &&
             launches < 20'000);
    EXPECT_TRUE(Fails(crash.Wait(), v1::ERROR_REASON_DEVICE_LOST, device.info().name(), cause));
    EXPECT_TRUE(Fails(later.Wait(), v1::ERROR_REASON_DEVICE_LOST));
    EXPECT_TRUE(Fails(buffer.Read<uint32_t>(), v1::ERROR_REASON_DEVICE_LOST));
    EXPECT_TRUE(Fails(device.Synchronize(), v1::ERROR_REASON_DEVICE_LOST));
    ExpectWorks(Must(session.OpenDevice(GetParam())));
  }
  EXPECT_EQ(Contents(state), Words{Churned(1, launches * kRounds)});
}

TEST_P(Isolation, AnEndlessKernelDelaysNobodyAndCanBeClosed) {
  const Session session = NewSession();
  const Device stuck = Must(session.OpenDevice(GetParam()));
  const SyncPoint never = RunFault(stuck, "spin");
  ASSERT_TRUE(Fails(never.Wait(kBriefly), v1::ERROR_REASON_TIMEOUT));
  const std::jthread waiter([&] {
    EXPECT_TRUE(Fails(never.Wait(kTestTimeout), v1::ERROR_REASON_DEVICE_LOST, "closed"));
  });
  ExpectWorks(Open(GetParam()));
  EXPECT_OK(stuck.Close());
  ExpectWorks(Must(session.OpenDevice(GetParam())));
}

INSTANTIATE_TEST_SUITE_P(, Isolation, ::testing::Values("cuda", "cpu"), BackendTest::Name);

using Workers = DaemonTest;

TEST_F(Workers, EveryKindOfDeathIsReportedAndRefunded) {
  Start({"--backend_option=dummy.overhead=1MB"}, "dummy,cpu");
  const Session session = NewSession();
  const Device other = Must(session.OpenDevice("cpu"));
  for (const auto& [script, cause] :
       {std::pair("k() crash", "SIGABRT"), {"k() lose", "injected"}, {"k() hang", "SIGKILL"}}) {
    const Device device = Must(session.OpenDevice("dummy"));
    const Buffer buffer = Must(device.Allocate(kMiB));
    const pid_t worker = Must(session.Describe()).devices().rbegin()->worker_pid();
    const SyncPoint dependant =
        other.queue().Barrier({device.queue().Launch(Scripted(device, script), kOneThread, {})});
    ASSERT_OK(session.Flush());
    if (std::string_view(cause) == "SIGKILL") kill(worker, SIGKILL);
    EXPECT_TRUE(Fails(dependant.Wait(), v1::ERROR_REASON_DEVICE_LOST, "dummy:0", cause));
    EXPECT_EQ(BudgetNamed("dummy").used_bytes(), 0U);
    EXPECT_FALSE(std::filesystem::exists(absl::StrCat("/proc/", worker)));
    EXPECT_OK(other.queue().Barrier().Wait());
  }
}

TEST_F(Workers, ARestartBindsThePortAndEndsOldSessions) {
  Start();
  const std::string address = daemon_->address();
  const std::string boot_id = Must(client().GetServerInfo()).boot_id();
  const Session session = NewSession();
  const Device device = Must(session.OpenDevice());
  const SyncPoint never = device.queue().Launch(Scripted(device, "k() hang"), kOneThread, {});
  const pid_t worker = Must(session.Describe()).devices(0).worker_pid();
  ASSERT_EQ(daemon_->Stop(), 0);
  EXPECT_FALSE(std::filesystem::exists(absl::StrCat("/proc/", worker)));
  Start({"--listen=" + address});
  EXPECT_TRUE(Fails(never.Wait(), v1::ERROR_REASON_UNAVAILABLE));
  EXPECT_NE(Must(client().GetServerInfo()).boot_id(), boot_id);
  EXPECT_OK(Open().Allocate(1));
}

TEST_F(Workers, TheLibraryKeepsAShortLease) {
  Start();
  const Session session = NewSession({.lease = absl::Seconds(1)});
  const Gate timer = Must(session.CreateGate(absl::Milliseconds(2500)));
  EXPECT_TRUE(Fails(timer.point().Wait(), v1::ERROR_REASON_GATE_EXPIRED));
  EXPECT_OK(session.OpenDevice());
}

}  // namespace
}  // namespace acceld::test
