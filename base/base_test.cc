#include <thread>

#include "base/ring_channel.h"
#include "base/socket.h"
#include "base/text.h"
#include "tests/support/fixtures.h"
#include "tests/support/matchers.h"

namespace acceld {
namespace {

using test::Must;

TEST(Text, SizesAreReadAsPeopleTypeThem) {
  EXPECT_EQ(Must(ParseSize("4096")), 4096U);
  EXPECT_EQ(Must(ParseSize("10000MB")), 10'000'000'000U);
  EXPECT_EQ(Must(ParseSize(" 8 gib ")), uint64_t{8} << 30);
  EXPECT_EQ(Must(ParseSize("1.5KiB")), 1536U);
  for (const char* bad : {"", "8G", "-1", "1.5", "MiB", "1e3", "20000000TiB", "1.2.3MB"}) {
    EXPECT_FALSE(ParseSize(bad).ok()) << bad;
  }
}

TEST(Text, SizesAreWrittenExactlyWhereTheyCanBe) {
  EXPECT_EQ(FormatSize(6000), "6000 bytes");
  EXPECT_EQ(FormatSize(512 * kMiB), "512 MiB");
  EXPECT_EQ(FormatSize(4'000'000'000), "4000 MB");
  EXPECT_EQ(FormatSize(kGiB + kGiB / 2), "1.50 GiB");
}

TEST(Text, OthersTextIsCleaned) {
  EXPECT_EQ(Printable("caf\xC3\xA9\n\x1B[0m\xFF", 100), "caf\xC3\xA9\n?[0m?");
  EXPECT_EQ(Printable("ab\xC3\xA9xyz", 6), "ab?...");
  EXPECT_EQ(PrintableLine(" a\nb\n", 100), "a b");
}

TEST(Errors, DetailSurvivesTheWireAndInheritance) {
  const absl::Status cause = OnDevice(BlameOperation(InvalidArgument("too big"), "copy", 3, 17),
                                      v1::BACKEND_KIND_CPU, "cpu:0");
  EXPECT_EQ(cause.message(), "copy 17 of queue 3: too big on cpu:0");
  const absl::Status skipped =
      FromProto(ToProto(BlameOperation(Inherit(Inherit(cause)), "fill", 4, 1)));
  EXPECT_EQ(skipped.message(),
            "skipped after an earlier failure: copy 17 of queue 3: too big on cpu:0");
  EXPECT_EQ(skipped.code(), absl::StatusCode::kInvalidArgument);
  EXPECT_EQ(DetailOf(skipped).origin().value(), 17U);
  EXPECT_FALSE(FromProto(v1::Error()).ok());
}

class Rings : public ::testing::Test {
 protected:
  static constexpr size_t kMaxMessage = 3 * kMiB;

  RingChannel End(Fd& doorbell, RingChannel::Side side) const {
    return {Must(SharedMemory::Attach(Fd(dup(memory_.fd())), memory_.size())), std::move(doorbell),
            side, kMaxMessage};
  }

  SharedMemory memory_ = Must(SharedMemory::Create("test", RingChannel::kMemorySize));
  std::pair<Fd, Fd> doorbell_ = Must(PacketSocketPair());
  RingChannel sender_ = End(doorbell_.first, RingChannel::Side::kCreator);
  RingChannel receiver_ = End(doorbell_.second, RingChannel::Side::kPeer);
};

TEST_F(Rings, MessagesOfAnySizeArriveWholeAndInOrderWhileBothSidesSleep) {
  constexpr uint32_t kCount = 400;
  const auto body = [](uint32_t i) {
    return test::RandomBytes(i % 50 == 0 ? kMaxMessage : i * 37 % 5000, i);
  };
  const std::jthread writer([&] {
    for (uint32_t i = 0; i < kCount; ++i) {
      std::string message;
      AppendMessage(message, i, body(i));
      sender_.Send(message);
    }
    while (sender_.backlog() > 0) {
      if (!sender_.Flush()) sender_.Sleep({});
    }
  });
  for (uint32_t next = 0; next < kCount;) {
    const bool active = Must(receiver_.Receive([&](uint32_t type, std::string_view bytes) {
      EXPECT_TRUE(type == next && bytes == body(next)) << next;
      ++next;
      return absl::OkStatus();
    }));
    if (!active) receiver_.Sleep({});
  }
}

TEST_F(Rings, NonsenseInTheMemoryIsAnError) {
  std::fill_n(memory_.data(), memory_.size(), 0x7F);
  EXPECT_FALSE(receiver_.Receive([](uint32_t, std::string_view) { return absl::OkStatus(); }).ok());
}

TEST(SharedMemory, UnsealedDescriptorsAreRefused) {
  const Pipe pipe = Must(Pipe::Create());
  EXPECT_FALSE(ReadSealedFile(pipe.read.get(), 100).ok());
  const Fd file = Must(SealedFile("test", "abc"));
  EXPECT_EQ(Must(ReadSealedFile(file.get(), 3)), "abc");
  EXPECT_FALSE(ReadSealedFile(file.get(), 2).ok());
  EXPECT_NE(ftruncate(file.get(), 0), 0);
}

}  // namespace
}  // namespace acceld
