#include "base/os/file_cache.h"

#include <gtest/gtest.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "base/os/file.h"
#include "tests/support/matchers.h"

namespace acceld {
namespace {

namespace fs = std::filesystem;
using test::Must;

class FileCacheTest : public ::testing::Test {
 protected:
  // With its checksum.
  static constexpr uint64_t kEntryBytes = 100;
  static constexpr uint64_t kContentBytes = 96;

  static void Store(const FileCache& cache, std::string_view hash) {
    FileCache::Writer writer(cache, hash, kContentBytes);
    writer.Append(std::string(kContentBytes, 'x'));
    writer.Commit();
  }

  uint64_t BytesOnDisk() const {
    uint64_t bytes = 0;
    for (const auto& file : fs::directory_iterator(folder_)) bytes += file.file_size();
    return bytes;
  }

  const TempDir root_ = Must(TempDir::Create());
  const fs::path folder_ = root_.path() / "cache";
  const FileCache cache_{folder_, 3 * kEntryBytes};
};

TEST_F(FileCacheTest, TheEntryThatWasUsedLongestAgoGoesFirst) {
  for (const char* hash : {"a", "b", "c"}) Store(cache_, hash);
  for (const auto& file : fs::directory_iterator(folder_))
    fs::last_write_time(file, file.last_write_time() - std::chrono::hours(1));
  ASSERT_TRUE(cache_.Find("a") && cache_.Find("c"));
  Store(cache_, "d");
  EXPECT_FALSE(cache_.Find("b"));
  EXPECT_TRUE(cache_.Find("a") && cache_.Find("c") && cache_.Find("d"));
}

TEST_F(FileCacheTest, LaterStoresDoNotListTheFolder) {
  Store(cache_, "first");
  const Fd events(inotify_init1(IN_NONBLOCK));
  ASSERT_GE(inotify_add_watch(events.get(), folder_.c_str(), IN_ACCESS), 0);
  for (int i = 0; i < 10; ++i) Store(cache_, absl::StrCat(i));
  std::array<char, 4096> buffer;
  EXPECT_LT(read(events.get(), buffer.data(), buffer.size()), 0);
  EXPECT_EQ(BytesOnDisk(), 3 * kEntryBytes);
  // That was a listing.
  EXPECT_GT(read(events.get(), buffer.data(), buffer.size()), 0);
}

TEST_F(FileCacheTest, WhatOthersAddCountsAndWhatTheyRemoveDoesNot) {
  Store(cache_, "a");
  Must(WriteFile(folder_ / "other.entry", std::string(2 * kEntryBytes, 'x')));
  Store(cache_, "b");
  EXPECT_FALSE(cache_.Find("a"));
  fs::remove(folder_ / "other.entry");
  for (const char* hash : {"c", "d"}) Store(cache_, hash);
  EXPECT_EQ(BytesOnDisk(), 3 * kEntryBytes);
}

TEST_F(FileCacheTest, TheLimitHoldsAfterMoreChangesThanCanBeFollowed) {
  Store(cache_, "a");
  for (int i = 0; i < 20'000; ++i)
    fs::create_hard_link(folder_ / "61.entry", folder_ / absl::StrCat(i, "x.entry"));
  Store(cache_, "b");
  EXPECT_EQ(BytesOnDisk(), 3 * kEntryBytes);
}

TEST_F(FileCacheTest, TheFolderCanBeRemovedOrReplacedAtAnyTime) {
  for (int round = 0; round < 4; ++round) {
    for (int i = 0; i < 5; ++i) Store(cache_, absl::StrCat(round, i));
    EXPECT_EQ(BytesOnDisk(), 3 * kEntryBytes);
    FileCache::Writer unfinished(cache_, "late", 0);
    if (round % 2 == 0) {
      fs::remove_all(folder_);
    } else {
      fs::rename(folder_, root_.path() / absl::StrCat(round));
    }
    unfinished.Commit();
  }
}

TEST_F(FileCacheTest, WritesInProgressCountUntilTheyAreGivenUp) {
  Store(cache_, "a");
  {
    const FileCache::Writer large(cache_, "large", 2 * kEntryBytes);
    Store(cache_, "b");
    EXPECT_FALSE(cache_.Find("a") || cache_.Find("b"));
  }
  for (const char* hash : {"c", "d", "e"}) Store(cache_, hash);
  EXPECT_EQ(BytesOnDisk(), 3 * kEntryBytes);
}

}  // namespace
}  // namespace acceld
