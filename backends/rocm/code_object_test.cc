// Choosing among code objects, which the real hiprtc has made.
#include "backends/rocm/code_object.h"

#include <gtest/gtest.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/program.pb.h"
#include "backends/rocm/hiprtc.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "tests/support/matchers.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): LeakSanitizer chooses the name.
extern "C" const char* __lsan_default_suppressions() { return "leak:libamd_comgr"; }

namespace acceld::backend::rocm {
namespace {

using test::IsInvalid;
using test::Must;

class CodeObjectTest : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!compiler_.ok()) GTEST_SKIP() << compiler_.status().message();
  }

  std::string Compile(std::string_view target) const {
    v1::ProgramSource source;
    source.set_code(R"(extern "C" __global__ void k(int* x) { *x = 1; })");
    return Must(compiler_->Compile(source, target)).binary.code;
  }

  // Of a bundle that has `code` under each of `targets`.
  static absl::StatusOr<std::string> Chosen(const std::string& code,
                                            const std::vector<std::string>& targets,
                                            std::string_view device) {
    constexpr uint64_t kHeaderBytes = 1024;
    std::string bundle =
        absl::StrCat("__CLANG_OFFLOAD_BUNDLE__", BytesOf(uint64_t{targets.size()}));
    for (size_t i = 0; i < targets.size(); ++i) {
      const std::string id = "hipv4-amdgcn-amd-amdhsa--" + targets[i];
      const std::array<uint64_t, 3> entry = {kHeaderBytes + i * code.size(), code.size(),
                                             id.size()};
      absl::StrAppend(&bundle, BytesOf(entry), id);
    }
    bundle.resize(kHeaderBytes);
    for (size_t i = 0; i < targets.size(); ++i) bundle += code;
    ASSIGN_OR_RETURN(const CodeObject object, CodeObject::Read(bundle, device));
    return targets.at((object.elf.data() - bundle.data() - kHeaderBytes) / code.size());
  }

  const absl::StatusOr<Hiprtc> compiler_ = Hiprtc::Load();
};

TEST_F(CodeObjectTest, ABundleGivesTheMostSpecificCodeThatTheDevicesModesAllow) {
  const std::string code = Compile("gfx942");
  constexpr std::string_view kDevice = "gfx942:sramecc+:xnack-";
  EXPECT_EQ(Must(Chosen(code, {"gfx942:xnack+", "gfx942:xnack-"}, kDevice)), "gfx942:xnack-");
  EXPECT_EQ(Must(Chosen(code, {"gfx942:xnack-", "gfx942:xnack+"}, "gfx942:sramecc+:xnack+")),
            "gfx942:xnack+");
  EXPECT_EQ(Must(Chosen(code, {"gfx942:sramecc-:xnack-", "gfx942"}, kDevice)), "gfx942");
  EXPECT_EQ(Must(Chosen(code, {"gfx9-4-generic:xnack-", "gfx942"}, kDevice)), "gfx942");
  EXPECT_EQ(Must(Chosen(code, {"gfx9-generic", "gfx942:xnack+", "gfx9-4-generic"}, kDevice)),
            "gfx9-4-generic");
  EXPECT_TRUE(IsInvalid(Chosen(code, {"gfx942:xnack+", "gfx11-generic"}, kDevice),
                        "for gfx942:sramecc+:xnack-, only for [gfx942:xnack+, gfx11-generic]"));
}

TEST_F(CodeObjectTest, CodeForAnotherModeIsRefusedWithBothTargets) {
  const std::string code = Compile("gfx90a:xnack+");
  EXPECT_TRUE(CodeObject::Read(code, "gfx90a:sramecc-:xnack+").ok());
  EXPECT_TRUE(IsInvalid(CodeObject::Read(code, "gfx90a:sramecc+:xnack-"),
                        "it is for gfx90a:xnack+, but the device is a gfx90a:sramecc+:xnack-"));
}

TEST(TargetTest, AFamilyHasOnlyItsOwnProcessors) {
  EXPECT_GT(FitOf("gfx9-generic", "gfx906:sramecc+:xnack-"), 0);
  EXPECT_EQ(FitOf("gfx9-generic", "gfx90a"), 0);
  EXPECT_GT(FitOf("gfx10-3-generic", "gfx1036"), 0);
  EXPECT_EQ(FitOf("gfx10-1-generic", "gfx1030"), 0);
  EXPECT_GT(FitOf("gfx11-generic", "gfx1151"), 0);
  EXPECT_EQ(FitOf("gfx12-generic", "gfx1100"), 0);
  EXPECT_GT(FitOf("gfx13-generic", "gfx1300"), 0);
  EXPECT_EQ(FitOf("gfx13-generic", "gfx1201"), 0);
}

}  // namespace
}  // namespace acceld::backend::rocm
