#include "server/core/cache/compile_cache.h"

#include <gtest/gtest.h>

#include <chrono>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/strings/escaping.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "base/os/file.h"
#include "tests/support/matchers.h"

namespace acceld::core {
namespace {

using test::Must;

std::string KeyOf(std::string_view code, std::string_view architecture = "sm_90") {
  v1::Device device;
  device.set_architecture(architecture);
  v1::ProgramSource source;
  source.set_code(code);
  return CompileCache::Key(device, source);
}

TEST(CompileCache, FindsOnlyTheSameSourceForTheSameArchitecture) {
  const TempDir folder = Must(TempDir::Create());
  const CompileCache cache(folder.path() / "new", 1000);
  cache.Store(KeyOf("a"), "code");
  EXPECT_EQ(cache.Find(KeyOf("a")), "code");
  EXPECT_EQ(cache.Find(KeyOf("b")), "");
  EXPECT_EQ(cache.Find(KeyOf("a", "sm_80")), "");
}

TEST(CompileCache, ADamagedEntryOrFolderIsAMiss) {
  const TempDir folder = Must(TempDir::Create());
  const CompileCache cache(folder.path(), 1000);
  cache.Store(KeyOf("a"), "code");
  const auto path = std::filesystem::directory_iterator(folder.path())->path();
  std::string entry = Must(ReadFile(path));
  entry.back() ^= 1;
  Must(WriteFile(path, entry));
  EXPECT_EQ(cache.Find(KeyOf("a")), "");
  const CompileCache inside_a_file(path, 1000);
  inside_a_file.Store(KeyOf("a"), "code");
  EXPECT_EQ(inside_a_file.Find(KeyOf("a")), "");
}

TEST(CompileCache, EvictsTheOldestEntryAndNoOtherFile) {
  const TempDir folder = Must(TempDir::Create());
  const CompileCache cache(folder.path(), 1000);
  Must(WriteFile(folder.path() / "notes.txt", std::string(5000, 'x')));
  cache.Store(KeyOf("old"), std::string(600, 'x'));
  std::filesystem::last_write_time(
      folder.path() / (absl::BytesToHexString(KeyOf("old")) + ".entry"),
      std::filesystem::file_time_type::clock::now() - std::chrono::hours(1));
  cache.Store(KeyOf("new"), std::string(600, 'x'));
  EXPECT_EQ(cache.Find(KeyOf("old")), "");
  EXPECT_NE(cache.Find(KeyOf("new")), "");
  EXPECT_OK(ReadFile(folder.path() / "notes.txt"));
}

}  // namespace
}  // namespace acceld::core
