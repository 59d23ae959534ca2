#include "base/text.h"

#include <gtest/gtest.h>

#include <cstdint>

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

}  // namespace
}  // namespace acceld
