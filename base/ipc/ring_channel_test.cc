#include "base/ipc/ring_channel.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "absl/status/status.h"
#include "base/ipc/shared_memory.h"
#include "base/ipc/socket.h"
#include "base/os/file.h"
#include "base/text.h"
#include "tests/support/fixtures.h"
#include "tests/support/matchers.h"

namespace acceld {
namespace {

using test::Must;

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
