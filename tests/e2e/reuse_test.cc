// What the daemon keeps for later: pooled memory, warm workers and uploads.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/types.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "acceld/buffer.h"
#include "acceld/client.h"
#include "acceld/device.h"
#include "acceld/v1/error.pb.h"
#include "acceld/v1/session.pb.h"
#include "base/os/file.h"
#include "base/text.h"
#include "tests/e2e/daemon_test.h"
#include "tests/support/fixtures.h"
#include "tests/support/matchers.h"

namespace acceld::test {
namespace {

using Slabs = BackendTest;

TEST_P(Slabs, NeverMixBuffersUpOrShowOldBytes) {
  const Device device = Open(GetParam());
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed): so that it repeats.
  std::vector<std::optional<std::pair<Buffer, std::string>>> live(60);
  for (int i = 0; i < 600; ++i) {
    auto& slot = live[random() % live.size()];
    if (slot) {
      ASSERT_TRUE(std::ranges::equal(Must(slot->first.Read<char>()), slot->second)) << i;
    }
    const uint64_t size = (uint64_t{100} << random() % 4 * 4) + random() % 300;
    slot.emplace(device.AllocateAsync(size), std::string(size, '\0'));
    const uint64_t start = random() % size;
    device.queue().Fill(slot->first.Slice(start), static_cast<uint8_t>(i | 1));
    slot->second.replace(start, size, size - start, static_cast<char>(i | 1));
  }
}

INSTANTIATE_TEST_SUITE_P(, Slabs, ::testing::Values("cuda", "vulkan", "cpu", "dummy"),
                         BackendTest::Name);

class Pools : public DaemonTest {
 protected:
  // Used, padding and reserved bytes.
  static Words Usage(const Session& session, const Device& device) {
    Must(device.queue().Barrier().Wait());
    const v1::PoolUsage pool = Must(session.Describe()).devices(0).pool();
    return {static_cast<uint32_t>(pool.used_bytes()), static_cast<uint32_t>(pool.padding_bytes()),
            static_cast<uint32_t>(pool.reserved_bytes())};
  }
};

TEST_F(Pools, ReportUsedPaddingAndReservedBytes) {
  Start();
  const Session session = NewSession();
  const Device device = Must(session.OpenDevice());
  std::vector<Buffer> small;
  small.reserve(5);
  for (int i = 0; i < 5; ++i) small.push_back(device.AllocateAsync(999));
  // Slabs of 1, 1, 2 and 4 slots.
  EXPECT_EQ(Usage(session, device), (Words{5 * 999, 5 * 25, 8 * 1024}));
  small.clear();
  device.AllocateAsync(10 * kMB);
  EXPECT_EQ(Usage(session, device), (Words{0, 0, 8 * 1024 + 10 * kMB}));
  const Buffer near = device.AllocateAsync(9 * kMB);
  EXPECT_EQ(Usage(session, device), (Words{9 * kMB, kMB, 8 * 1024 + 10 * kMB}));
  EXPECT_EQ(BudgetNamed("heap:" + device.info().uuid()).used_bytes(), 10 * kMB);
  EXPECT_EQ(BudgetNamed("dummy").used_bytes(), 9 * kMB);
}

TEST_F(Pools, AreTrimmedOverASoftLimit) {
  Start({"--soft_budget=dummy=50MB"});
  const Session session = NewSession();
  const Device device = Must(session.OpenDevice());
  device.AllocateAsync(20 * kMB);
  device.AllocateAsync(100);
  EXPECT_EQ(Usage(session, device), (Words{0, 0, 20 * kMB + 256}));
  const Buffer large = Must(Open().Allocate(60 * kMB));
  EXPECT_TRUE(Eventually([&] { return Usage(session, device) == Words{0, 0, 0}; }));
}

class WarmWorkers : public DaemonTest {
 protected:
  uint32_t Ready(const std::string& device = "dummy:0") const {
    return (*Must(client().GetServerInfo()).mutable_spare_workers())[device];
  }
  bool Become(uint32_t count, const std::string& device = "dummy:0") const {
    return Eventually([&] { return Ready(device) == count; });
  }
  std::vector<pid_t> Workers() const {
    std::vector<pid_t> children;
    for (const auto& process : std::filesystem::directory_iterator("/proc")) {
      pid_t pid = 0;
      if (absl::SimpleAtoi(process.path().filename().native(), &pid) &&
          absl::StrContains(ReadFile(process.path() / "status").value_or(""),
                            absl::StrCat("PPid:\t", daemon_->pid(), "\n"))) {
        children.push_back(pid);
      }
    }
    return children;
  }
};

TEST_F(WarmWorkers, AreChargedTakenAndReplaced) {
  Start({"--backend_option=dummy.overhead=40MB,dummy.devices=2"});
  ASSERT_TRUE(Become(1));
  EXPECT_EQ(Ready("dummy:1"), 0U);
  EXPECT_EQ(BudgetNamed("dummy:0").pooled_bytes(), 40 * kMB);
  EXPECT_EQ(BudgetNamed("dummy:0").used_bytes(), 0U);
  const std::vector<pid_t> warm = Workers();

  const Session session = NewSession();
  const Device device = Must(session.OpenDevice());
  EXPECT_THAT(warm, ::testing::ElementsAre(Must(session.Describe()).devices(0).worker_pid()));
  EXPECT_EQ(Contents(Must(device.Upload(Words{1, 2}))), (Words{1, 2}));
  EXPECT_EQ(BudgetNamed(absl::StrCat("session:", session.id())).used_bytes() / kMB, 40U);
  EXPECT_TRUE(Become(1));
  Open("dummy:1");
  EXPECT_TRUE(Become(1, "dummy:1"));
}

TEST_F(WarmWorkers, GiveWayToAnAllocationAndToAnotherDevice) {
  Start({"--backend_option=dummy.overhead=30MB,dummy.devices=2", "--budget=dummy=100MB",
         "--spare_workers=2"});
  const Device device = Open();
  ASSERT_TRUE(Become(1));
  // A second one would pass the soft limit.
  EXPECT_EQ(BudgetNamed("dummy").pooled_bytes(), 30 * kMB);
  EXPECT_OK(device.Allocate(70 * kMB));
  ASSERT_TRUE(Become(1));
  const Buffer buffer = Must(device.Allocate(20 * kMB));
  EXPECT_OK(NewSession().OpenDevice("dummy:1"));
}

TEST_F(WarmWorkers, OutlastASessionThatCannotAffordOne) {
  Start({"--backend_option=dummy.overhead=40MB"});
  ASSERT_TRUE(Become(1));
  const std::vector<pid_t> warm = Workers();
  EXPECT_TRUE(
      Fails(NewSession({.hard_limit_bytes = kMB}).OpenDevice(), v1::ERROR_REASON_OUT_OF_MEMORY));
  EXPECT_EQ(Workers(), warm);
  EXPECT_EQ(BudgetNamed("dummy").pooled_bytes(), 40 * kMB);
}

TEST_F(WarmWorkers, AreNotMissedWhenTheyDie) {
  Start({"--backend_option=dummy.overhead=40MB"});
  ASSERT_TRUE(Become(1));
  kill(Workers().at(0), SIGKILL);
  EXPECT_TRUE(Eventually([&] { return BudgetNamed("dummy").pooled_bytes() == 0; }));
  EXPECT_EQ(Contents(Must(Open().Upload(Words{3}))), Words{3});
}

class UploadCache : public DaemonTest {
 protected:
  void StartWith(const std::string& size) {
    Start({"--cache_dir=" + folder_.path().native(), "--upload_cache_size=" + size});
  }
  bool Survives(const std::string& bytes) const {
    const Buffer buffer = Must(Open().Upload(bytes, {}, {.cache = true}));
    return std::ranges::equal(Must(buffer.Read<char>()), bytes);
  }
  // By inode, which a rewritten entry does not keep.
  std::map<ino_t, std::filesystem::path> Entries() const {
    std::map<ino_t, std::filesystem::path> entries;
    for (const auto& file :
         std::filesystem::directory_iterator(folder_.path() / "default/uploads")) {
      struct stat info{};
      stat(file.path().c_str(), &info);
      entries[info.st_ino] = file.path();
    }
    return entries;
  }

  const TempDir folder_ = Must(TempDir::Create());
};

TEST_F(UploadCache, SendsOnlyThePiecesThatChangedEvenAfterARestart) {
  StartWith("1GiB");
  std::string weights = RandomBytes(33 * kMiB + 5, 6);
  ASSERT_TRUE(Survives(weights));
  const auto first = Entries();
  EXPECT_EQ(first.size(), 3U);
  ASSERT_EQ(daemon_->Stop(), 0);
  StartWith("1GiB");
  ASSERT_TRUE(Survives(weights));
  EXPECT_EQ(Entries(), first);
  weights[20 * kMiB] ^= 1;
  ASSERT_TRUE(Survives(weights));
  EXPECT_EQ(Entries().size(), 4U);
}

TEST_F(UploadCache, ADamagedEntryIsAMiss) {
  StartWith("1GiB");
  const std::string weights = RandomBytes(2 * kMiB, 7);
  ASSERT_TRUE(Survives(weights));
  const std::filesystem::path path = Entries().begin()->second;
  const std::string intact = Must(ReadFile(path));
  for (const std::string& damaged :
       {std::string(intact).replace(kMiB, 4, "oops"), intact.substr(0, kMiB), std::string()}) {
    Must(WriteFile(path, damaged));
    EXPECT_TRUE(Survives(weights));
    EXPECT_TRUE(Must(ReadFile(path)) == intact);
  }
}

TEST_F(UploadCache, StaysWithinItsSize) {
  StartWith("5MiB");
  for (int seed = 0; seed < 4; ++seed) ASSERT_TRUE(Survives(RandomBytes(2 * kMiB, seed)));
  const auto kept = Entries();
  EXPECT_EQ(kept.size(), 2U);
  EXPECT_TRUE(Survives(RandomBytes(6 * kMiB, 9)));
  EXPECT_EQ(Entries(), kept);
}

}  // namespace
}  // namespace acceld::test
