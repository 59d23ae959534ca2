#include "base/os/output_file.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <seccomp.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <set>
#include <string>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "base/os/file.h"
#include "tests/support/matchers.h"

namespace acceld {
namespace {

namespace fs = std::filesystem;
using test::Must;
using ::testing::ElementsAre;
using ::testing::ExitedWithCode;
using ::testing::KilledBySignal;

// From now on this process sees every file system as one like NFS.
void RefuseUnnamedFiles() {
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  const scmp_arg_cmp unnamed{2, SCMP_CMP_MASKED_EQ, O_TMPFILE, O_TMPFILE};
  CHECK_EQ(
      seccomp_rule_add_array(filter, SCMP_ACT_ERRNO(EOPNOTSUPP), SCMP_SYS(openat), 1, &unnamed), 0);
  CHECK_EQ(seccomp_load(filter), 0);
  seccomp_release(filter);
}

class OutputFileTest : public ::testing::Test {
 protected:
  void SetUp() override { Must(WriteFile(path_, "old")); }

  std::set<std::string> Names() const {
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator(folder_.path()))
      names.insert(entry.path().filename());
    return names;
  }

  void WriteAndRaise(int signal) const {
    (void)std::signal(signal, SIG_DFL);
    OutputFile file = Must(OutputFile::Create(path_));
    Must(file.Write("new"));
    (void)std::raise(signal);
  }

  const TempDir folder_ = Must(TempDir::Create());
  const fs::path path_ = folder_.path() / "file";
};

TEST_F(OutputFileTest, ReadersSeeTheOldFileUntilTheCommit) {
  OutputFile file = Must(OutputFile::Create(path_));
  ASSERT_OK(file.Write("new"));
  EXPECT_EQ(Must(ReadFile(path_)), "old");
  ASSERT_OK(file.Commit());
  EXPECT_EQ(Must(ReadFile(path_)), "new");
  EXPECT_THAT(Names(), ElementsAre("file"));
}

TEST_F(OutputFileTest, KeepsTheModeWhateverTheUmask) {
  for (const mode_t mode : {0600, 0666, 0751, 0400}) {
    chmod(path_.c_str(), mode);
    ASSERT_OK(ReplaceFile(path_, "new"));
    EXPECT_EQ(static_cast<mode_t>(fs::status(path_).permissions()), mode);
  }
}

TEST_F(OutputFileTest, KeepsTheOwner) {
  if (chown(path_.c_str(), 61001, 61002) != 0) GTEST_SKIP() << "only root can give a file away";
  ASSERT_OK(ReplaceFile(path_, "new"));
  struct stat info{};
  stat(path_.c_str(), &info);
  EXPECT_EQ(std::pair(info.st_uid, info.st_gid), std::pair(61001U, 61002U));
}

TEST_F(OutputFileTest, WritesThroughChainedAndDanglingLinks) {
  fs::create_directory(folder_.path() / "sub");
  fs::create_symlink("../file", folder_.path() / "sub/near");
  fs::create_symlink("sub/near", folder_.path() / "far");
  fs::create_symlink("sub/absent", folder_.path() / "dangling");
  ASSERT_OK(ReplaceFile(folder_.path() / "far", "one"));
  ASSERT_OK(ReplaceFile(folder_.path() / "dangling", "two"));
  EXPECT_EQ(Must(ReadFile(path_)), "one");
  EXPECT_EQ(Must(ReadFile(folder_.path() / "sub/absent")), "two");
  for (const char* link : {"far", "sub/near", "dangling"})
    EXPECT_TRUE(fs::is_symlink(folder_.path() / link));
}

TEST_F(OutputFileTest, TakesTheLongestName) {
  const fs::path path = folder_.path() / std::string(NAME_MAX, 'n');
  ASSERT_OK(ReplaceFile(path, "one"));
  ASSERT_OK(ReplaceFile(path, "two"));
  EXPECT_EQ(Must(ReadFile(path)), "two");
}

TEST_F(OutputFileTest, ABadPathFailsAtOnceAndIsNamed) {
  fs::create_symlink("loop", folder_.path() / "loop");
  for (const fs::path& path :
       {folder_.path(), folder_.path() / "loop", folder_.path() / "no/file", path_ / "file"}) {
    EXPECT_THAT(OutputFile::Create(path).status().message(), ::testing::HasSubstr(path.native()));
  }
}

TEST_F(OutputFileTest, PipesAndOpenDescriptorsAreWrittenDirectly) {
  const fs::path pipe = folder_.path() / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  const Fd reader(open(pipe.c_str(), O_RDONLY | O_NONBLOCK));
  ASSERT_OK(ReplaceFile(pipe, "new"));
  std::array<char, 8> bytes{};
  EXPECT_EQ(read(reader.get(), bytes.data(), bytes.size()), 3);

  const Fd appending(open(path_.c_str(), O_WRONLY | O_APPEND));
  ASSERT_OK(ReplaceFile(absl::StrCat("/dev/fd/", appending.get()), " and new"));
  EXPECT_EQ(Must(ReadFile(path_)), "old and new");
}

TEST_F(OutputFileTest, CanRefuseAFileThatAppearsMeanwhile) {
  const OutputOptions refuse{.existing = OutputOptions::Existing::kRefuse};
  EXPECT_TRUE(absl::IsAlreadyExists(ReplaceFile(path_, "new", refuse)));
  OutputFile file = Must(OutputFile::Create(folder_.path() / "late", refuse));
  Must(WriteFile(folder_.path() / "late", "other"));
  EXPECT_TRUE(absl::IsAlreadyExists(file.Commit()));
  EXPECT_EQ(Must(ReadFile(folder_.path() / "late")), "other");
}

TEST_F(OutputFileTest, AFailedWriteIsNeverCommitted) {
  const auto overflow = [&] {
    (void)std::signal(SIGXFSZ, SIG_IGN);
    const rlimit two_bytes{2, 2};
    setrlimit(RLIMIT_FSIZE, &two_bytes);
    OutputFile file = Must(OutputFile::Create(path_));
    _exit(file.Write("long").ok() || file.Commit().ok());
  };
  EXPECT_EXIT(overflow(), ExitedWithCode(0), "");
  EXPECT_EQ(Must(ReadFile(path_)), "old");
}

TEST_F(OutputFileTest, AKilledWriterLeavesNothing) {
  if (!Fd(open(folder_.path().c_str(), O_TMPFILE | O_WRONLY, 0600)).valid())
    GTEST_SKIP() << "this file system has no O_TMPFILE";
  EXPECT_EXIT(WriteAndRaise(SIGKILL), KilledBySignal(SIGKILL), "");
  EXPECT_EQ(Must(ReadFile(path_)), "old");
  EXPECT_THAT(Names(), ElementsAre("file"));
}

TEST_F(OutputFileTest, WithoutUnnamedFilesAnInterruptedWriterLeavesNothing) {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    EXPECT_EXIT((RefuseUnnamedFiles(), WriteAndRaise(signal)), KilledBySignal(signal), "");
    EXPECT_EQ(Must(ReadFile(path_)), "old");
  }
  EXPECT_EXIT((RefuseUnnamedFiles(), _exit(ReplaceFile(path_, "new").raw_code())),
              ExitedWithCode(0), "");
  EXPECT_EQ(Must(ReadFile(path_)), "new");
  EXPECT_THAT(Names(), ElementsAre("file"));
}

}  // namespace
}  // namespace acceld
