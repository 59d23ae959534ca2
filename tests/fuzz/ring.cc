// Both ends of a ring, and a vandal who writes to its memory. Until the vandal has, every message
// must arrive whole and in order. Afterwards nothing may crash, or pass the limit on size.
#include <fcntl.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "base/bytes.h"
#include "base/ipc/ring_channel.h"
#include "base/ipc/shared_memory.h"
#include "base/ipc/socket.h"
#include "base/os/file.h"
#include "tests/fuzz/target.h"

namespace acceld::fuzz {
namespace {

constexpr size_t kMaxMessageBytes = 300'000;

struct Move {
  uint8_t kind;
  uint8_t side;
  uint16_t place;
  uint32_t value;
};

class Duel {
 public:
  Duel() {
    auto [first, second] = PacketSocketPair().value();
    ends_[0].emplace(View(), std::move(first), RingChannel::Side::kCreator, kMaxMessageBytes);
    ends_[1].emplace(View(), std::move(second), RingChannel::Side::kPeer, kMaxMessageBytes);
  }

  // Returns false once an end has given up.
  bool Play(const Move& move) {
    const int side = move.side % 2;
    switch (move.kind % 6) {
      case 0:
        Send(side, move.value % (kMaxMessageBytes + 1));
        return true;
      case 1:
        End(side).Flush();
        return End(side).Sleep({}, RingChannel::Until::kInput, 0);
      case 2:
        // The cursors and flags come first, a cache line apart, and then the bytes.
        Scribble(side, move.place % 5 * 64, static_cast<int32_t>(move.value));
        return true;
      case 3:
        Scribble(side, 256 + move.place, move.value);
        return true;
      default:
        for (int i = 0; i <= move.place % 40; ++i) {
          if (!Receive(side)) return false;
        }
        return true;
    }
  }

  void Finish() {
    for (int side = 0; side < 2 && !vandalised_; ++side) {
      while (!expected_[side].empty()) {
        End(1 - side).Flush();
        CHECK(Receive(side));
      }
    }
  }

 private:
  SharedMemory View() const {
    return SharedMemory::Attach(Fd(fcntl(memory_.fd(), F_DUPFD_CLOEXEC, 0)), memory_.size())
        .value();
  }
  RingChannel& End(int side) { return *ends_[side]; }  // NOLINT(bugprone-unchecked-optional-access)

  void Send(int side, size_t size) {
    std::string& body = expected_[1 - side].emplace_back(size, static_cast<char>(++sent_));
    if (size > 0) body.back() ^= 1;
    std::string message;
    AppendMessage(message, size, body);
    End(side).Send(message);
  }

  bool Receive(int side) {
    const auto received = End(side).Receive([&](uint32_t type, std::string_view body) {
      CHECK_LE(body.size(), kMaxMessageBytes);
      if (vandalised_) return absl::OkStatus();
      CHECK(!expected_[side].empty() && type == body.size() && body == expected_[side].front());
      expected_[side].pop_front();
      return absl::OkStatus();
    });
    CHECK(received.ok() || vandalised_);
    return received.ok();
  }

  void Scribble(int side, size_t offset, int64_t value) {
    std::memcpy(memory_.data() + side * memory_.size() / 2 + offset, &value, sizeof(value));
    vandalised_ = true;
  }

  const SharedMemory memory_ = SharedMemory::Create("ring", RingChannel::kMemorySize).value();
  std::array<std::optional<RingChannel>, 2> ends_;
  std::array<std::deque<std::string>, 2> expected_;
  int sent_ = 0;
  bool vandalised_ = false;
};

void RunRing(std::string_view input) {
  constexpr size_t kMaxMoves = 48;
  Duel duel;
  for (size_t i = 0; i < kMaxMoves; ++i) {
    const auto move = ReadAt<Move>(input, i * sizeof(Move));
    if (!move || !duel.Play(*move)) break;
  }
  duel.Finish();
}

}  // namespace

Target MakeTarget() {
  std::string honest;
  for (uint8_t i = 0; i < 10; ++i)
    honest += BytesOf(Move{i == 6 ? uint8_t{4} : uint8_t{0}, i == 6, 9, 250'000});
  const std::array<Move, 4> hostile = {{{0, 0, 0, 9}, {3, 0, 4, 7}, {2, 0, 0, 4000}, {4, 1, 2, 0}}};
  return {.run = RunRing, .seeds = {honest, std::string(BytesOf(hostile))}, .rounds = 300};
}

}  // namespace acceld::fuzz
