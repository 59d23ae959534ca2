#include "backends/access.h"

#include <gtest/gtest.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <unistd.h>

#include <iostream>
#include <string>

#include "backends/host_needs.h"
#include "base/os/file.h"
#include "tests/support/matchers.h"

namespace acceld::backend {
namespace {

TEST(Access, ALockedNodeIsNamedWithWhatToDo) {
  const TempDir folder = test::Must(TempDir::Create());
  const std::string node = folder.path() / "renderD128";
  ASSERT_OK(WriteFile(node, ""));
  const HostNeeds needs{.devices = {folder.path() / "absent*", folder.path()}};
  EXPECT_EQ(ExplainLockedNode(needs), "");
  chmod(folder.path().c_str(), 0755);
  chmod(node.c_str(), 0444);
  const auto explain_as_a_user = [&] {
    constexpr uid_t kNobody = 65534;
    if (getuid() == 0 && setuid(kNobody) != 0) _exit(1);
    std::cerr << ExplainLockedNode(needs);
    _exit(0);
  };
  if (getuid() == 0 && chown(node.c_str(), 65534, -1) != 0)
    GTEST_SKIP() << "root cannot become a user here";
  EXPECT_EXIT(explain_as_a_user(), ::testing::ExitedWithCode(0),
              "no permission on .*renderD128; add the daemon's user to the group");
}

}  // namespace
}  // namespace acceld::backend
