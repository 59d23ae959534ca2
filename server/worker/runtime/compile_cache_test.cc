#include "server/worker/runtime/compile_cache.h"

#include "absl/strings/escaping.h"
#include "base/file.h"
#include "tests/support/matchers.h"

namespace acceld::worker {
namespace {

using test::Must;

std::string KeyOf(std::string_view code, std::string_view compiler = "cc 1") {
  v1::ProgramSource source;
  source.set_code(code);
  return CompileCache::Key(compiler, source);
}

TEST(CompileCache, FindsOnlyTheSameSourceFromTheSameCompiler) {
  const TempDir folder = Must(TempDir::Create());
  const CompileCache cache(folder.path() / "new", 1000);
  cache.Store(KeyOf("a"), {"code", "log", {"symbol"}});
  const backend::Binary found = cache.Find(KeyOf("a")).value_or(backend::Binary());
  EXPECT_EQ(found.code + found.log, "codelog");
  EXPECT_THAT(found.symbols, ::testing::ElementsAre("symbol"));
  EXPECT_FALSE(cache.Find(KeyOf("b")).has_value());
  EXPECT_FALSE(cache.Find(KeyOf("a", "cc 2")).has_value());
}

TEST(CompileCache, ADamagedEntryOrFolderIsAMiss) {
  const TempDir folder = Must(TempDir::Create());
  const CompileCache cache(folder.path(), 1000);
  cache.Store(KeyOf("a"), {"code"});
  const auto path = std::filesystem::directory_iterator(folder.path())->path();
  std::string entry = Must(ReadFile(path));
  entry.back() ^= 1;
  Must(WriteFile(path, entry));
  EXPECT_FALSE(cache.Find(KeyOf("a")).has_value());
  const CompileCache inside_a_file(path, 1000);
  inside_a_file.Store(KeyOf("a"), {"code"});
  EXPECT_FALSE(inside_a_file.Find(KeyOf("a")).has_value());
}

TEST(CompileCache, EvictsTheOldestEntryAndNoOtherFile) {
  const TempDir folder = Must(TempDir::Create());
  const CompileCache cache(folder.path(), 1000);
  Must(WriteFile(folder.path() / "notes.txt", std::string(5000, 'x')));
  cache.Store(KeyOf("old"), {std::string(600, 'x')});
  std::filesystem::last_write_time(
      folder.path() / (absl::BytesToHexString(KeyOf("old")) + ".entry"),
      std::filesystem::file_time_type::clock::now() - std::chrono::hours(1));
  cache.Store(KeyOf("new"), {std::string(600, 'x')});
  EXPECT_FALSE(cache.Find(KeyOf("old")).has_value());
  EXPECT_TRUE(cache.Find(KeyOf("new")).has_value());
  EXPECT_OK(ReadFile(folder.path() / "notes.txt"));
}

}  // namespace
}  // namespace acceld::worker
