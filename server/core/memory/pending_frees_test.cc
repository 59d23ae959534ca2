#include "server/core/memory/pending_frees.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <random>
#include <set>
#include <vector>

#include "server/core/model/buffer.h"

namespace acceld::core {
namespace {

TEST(PendingFreesTest, AgreesWithASetAndStaysSmallBehindOneThatNeverEnds) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (const uint64_t stuck : {0, 1}) {
    PendingFrees frees;
    std::set<uint64_t> expected;
    for (uint64_t sequence = 1; sequence < 2000; ++sequence) {
      auto buffer = std::make_shared<Buffer>();
      buffer->free_sequence = sequence;
      frees.Add(buffer);
      expected.insert(sequence);
      for (int i = 0; i < 8; ++i) {
        const uint64_t ended = sequence - random() % 8;
        if (ended == stuck) continue;
        frees.Remove(ended);
        expected.erase(ended);
      }
      std::vector<uint64_t> left;
      for (const auto& entry : frees.entries()) {
        if (entry.buffer != nullptr) left.push_back(entry.sequence);
      }
      ASSERT_THAT(left, testing::ElementsAreArray(expected));
      ASSERT_EQ(frees.size(), expected.size());
      ASSERT_LE(frees.entries().size(), 2 * expected.size() + 16);
    }
  }
}

}  // namespace
}  // namespace acceld::core
