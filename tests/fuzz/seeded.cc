// Runs a fuzzer briefly, without coverage and the same way each time.
#include <gtest/gtest.h>

#include <cstdint>
#include <random>
#include <string>

#include "tests/fuzz/mutation.h"
#include "tests/fuzz/target.h"

namespace acceld::fuzz {
namespace {

TEST(Fuzz, SeedsAndTheirMutantsKeepTheTargetsChecks) {
  const Target target = MakeTarget();
  ASSERT_FALSE(target.seeds.empty());
  for (const std::string& seed : target.seeds) target.run(seed);
  for (int round = 0; round < target.rounds; ++round) {
    std::mt19937_64 random(round);
    std::string input = target.seeds[random() % target.seeds.size()];
    for (uint64_t changes = 1 + random() % 4; changes > 0; --changes) {
      if (target.type != nullptr) {
        MutateMessage(*target.type, input, random);
      } else {
        MutateBytes(input, random);
      }
    }
    target.run(input);
  }
}

}  // namespace
}  // namespace acceld::fuzz
