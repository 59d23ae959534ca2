// Buffers that outlast their session: in a file, on a peer, or shared with other sessions.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"
#include "acceld/buffer.h"
#include "acceld/client.h"
#include "acceld/device.h"
#include "acceld/private_daemon.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "base/os/file.h"
#include "base/text.h"
#include "tests/e2e/daemon_test.h"
#include "tests/support/fixtures.h"
#include "tests/support/matchers.h"

namespace acceld::test {
namespace {

class SavedTest : public DaemonTest {
 protected:
  void SetUp() override { Start({"--backend_option=dummy.devices=2"}); }

  // tests/python/test_saved.py says what is in it.
  static std::string VersionOne() {
    std::string bytes;
    const std::string digits =
        absl::StrReplaceAll(Must(ReadFile("tests/support/saved_v1.hex")), {{"\n", ""}});
    EXPECT_TRUE(absl::HexStringToBytes(digits, &bytes));
    return bytes;
  }

  const TempDir folder_ = Must(TempDir::Create());
  const std::filesystem::path path_ = folder_.path() / "saved";
};

TEST_F(SavedTest, BuffersComeBackOnAnotherDaemon) {
  const std::string large = RandomBytes(64 * kMiB + 5, 1);
  {
    const Session session = NewSession();
    const Device second = Must(session.OpenDevice("dummy:1"));
    const Buffer filled = Must(second.Allocate(8, {.memory_type = v1::MEMORY_TYPE_HOST_CACHED}));
    second.queue().Fill(filled, uint32_t{7});
    ASSERT_OK(session.Save(path_, {{"filled", filled},
                                   {"large", Must(Must(session.OpenDevice()).Upload(large))},
                                   {"empty", Must(second.Allocate(0))}}));
  }
  ASSERT_EQ(daemon_->Stop(), 0);
  Start();
  const Session session = NewSession();
  EXPECT_TRUE(Fails(session.Restore(path_), v1::ERROR_REASON_NO_DEVICE, "dummy:1"));
  const NamedBuffers buffers = Must(session.Restore(path_, Must(session.OpenDevice())));
  EXPECT_EQ(Contents(buffers.at("filled")), (Words{7, 7}));
  EXPECT_OK(buffers.at("filled").Map());
  EXPECT_EQ(buffers.at("empty").size(), 0U);
  EXPECT_TRUE(std::ranges::equal(Must(buffers.at("large").Read<char>()), large));
}

TEST_F(SavedTest, AFileOfTheFirstVersionOpensAndNoDamageToItPasses) {
  const Session session = NewSession();
  const Device device = Must(session.OpenDevice());
  const std::string good = VersionOne();
  Must(WriteFile(path_, good));
  EXPECT_EQ(Contents(Must(session.Restore(path_)).at("matrix")), (Words{1, 2, 3, 4, 5, 6}));
  for (size_t i = 0; i < good.size(); ++i) {
    std::string flipped = good;
    flipped[i] ^= 0x10;
    for (const std::string& bad : {flipped, good.substr(0, i), good + good.substr(i)}) {
      Must(WriteFile(path_, bad));
      const absl::Status status = session.Restore(path_).status();
      ASSERT_TRUE(absl::IsDataLoss(status) || absl::IsInvalidArgument(status)) << i << status;
    }
  }
  EXPECT_TRUE(Eventually([&] { return BudgetNamed("dummy").used_bytes() == 0; }));
}

TEST_F(SavedTest, ASaveThatFailsLeavesTheOldFile) {
  const Session session = NewSession();
  const Device device = Must(session.OpenDevice());
  const Buffer buffer = Must(device.Allocate(4));
  Must(WriteFile(path_, "old"));
  device.queue().Launch(Scripted(device, "k(buffer) fail"), kOneThread, {buffer});
  EXPECT_TRUE(Fails(session.Save(path_, {{"x", buffer}}), v1::ERROR_REASON_INTERNAL, "injected"));
  EXPECT_TRUE(IsInvalid(NewSession().Save(path_, {{"x", buffer}}), "another session"));
  EXPECT_EQ(Must(ReadFile(path_)), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_.path()), {}), 1);
}

TEST_F(SavedTest, ASharedBufferOutlastsTheSessionThatOfferedIt) {
  const Device reader = Open("dummy:1");
  const Buffer opened = [&] {
    const Buffer offered = Must(Must(Open().Upload(Words{1, 2, 3})).Share("weights"));
    return Must(reader.OpenShared("weights"));
  }();
  EXPECT_EQ(Contents(opened), (Words{1, 2, 3}));
  EXPECT_TRUE(IsInvalid(opened.Write(Words{4}), "read-only"));
  opened.Free();
  EXPECT_OK(reader.Synchronize());
  EXPECT_TRUE(Eventually([&] { return BudgetNamed("dummy").used_bytes() == 0; }));
  EXPECT_TRUE(Fails(reader.OpenShared("weights"), v1::ERROR_REASON_UNKNOWN_OBJECT, "weights"));
}

TEST_F(SavedTest, ABufferMovesToThePeerThatHasCapacity) {
  const auto small =
      Must(PrivateDaemon::Start(kDaemonProgram, {"--backends=dummy", "--budget=dummy=1GiB",
                                                 "--peers=" + daemon_->address()}));
  const Client both(small->address() + "," + daemon_->address());
  EXPECT_TRUE(Fails(both.OpenSession({.min_free_bytes = 65 * kGiB}).status(),
                    v1::ERROR_REASON_OUT_OF_MEMORY, "1 GiB free"));
  const Session session = Must(both.OpenSession({.device = "dummy:1"}));
  EXPECT_EQ(session.address(), daemon_->address());
  const Device larger = Must(session.OpenDevice());
  EXPECT_EQ(larger.info().name(), "dummy:1");

  const std::string bytes = RandomBytes(9 * kMiB + 1, 2);
  const Buffer source = Must(Must(Must(Connect(small->address())).OpenDevice()).Upload(bytes));
  const Buffer target = larger.AllocateAsync(bytes.size());
  ASSERT_OK(source.SendTo(target));
  EXPECT_TRUE(std::ranges::equal(Must(target.Read<char>()), bytes));
  EXPECT_TRUE(Fails(target.SendTo(source), v1::ERROR_REASON_PERMISSION_DENIED, "--peers"));
  EXPECT_TRUE(Fails(source.SendTo(Must(target.CreateTicket(absl::ZeroDuration()))),
                    v1::ERROR_REASON_INVALID_ARGUMENT, "expired"));
  EXPECT_EQ(small->Stop(), 0);
}

}  // namespace
}  // namespace acceld::test
