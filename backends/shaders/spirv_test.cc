// The part of the Vulkan backend that needs no device.
#include "backends/shaders/spirv.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <random>
#include <spirv-tools/libspirv.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/error.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/shaders/glsl.h"
#include "backends/shaders/signature.h"
#include "base/api/errors.h"
#include "base/api/extent.h"
#include "tests/support/matchers.h"

namespace acceld::backend::shaders {
namespace {

using test::IsInvalid;
using test::Must;

constexpr std::string_view kShader = R"(#version 450
  layout(local_size_x = 8, local_size_y_id = 3) in;
  layout(constant_id = 0) const int depth = 2;
  layout(set = 1, binding = 0) buffer Late { uint count; float values[]; };
  layout(set = 0, binding = 7) uniform Early { vec4 tint; float weights[2]; };
  layout(push_constant) uniform Push { float gain; vec3 origin; mat3 turn; };
  shared vec2 tile[depth * 4];
  void main() { tile[count] = tint.xy; values[0] = gain * tile[0].x + weights[1] + (turn * origin).x; })";

class Spirv : public ::testing::Test {
 protected:
  Spirv() {
    source_.set_name("shader");
    source_.set_code(kShader);
    code_ = Must(CompileGlsl(source_)).code;
  }

  absl::StatusOr<Shader> Prepare(std::string_view code) const {
    return PrepareShader(source_, code, {});
  }

  v1::ProgramSource source_;
  std::string code_;
};

TEST_F(Spirv, SignedRemaindersBecomeWhatVulkanDefines) {
  const spvtools::SpirvTools tools(SPV_ENV_VULKAN_1_2);
  std::vector<uint32_t> words;
  ASSERT_TRUE(tools.Assemble(R"(
    OpCapability Shader
    OpMemoryModel Logical GLSL450
    OpEntryPoint GLCompute %main "main"
    OpExecutionMode %main LocalSize 1 1 1
    %void = OpTypeVoid
    %type = OpTypeFunction %void
    %int = OpTypeInt 32 1
    %a = OpConstant %int -7
    %b = OpConstant %int 4
    %main = OpFunction %void None %type
    %start = OpLabel
    %result = OpSRem %int %a %b
    OpReturn
    OpFunctionEnd)",
                             &words));
  words = Must(ExpandRemainders(words));
  EXPECT_TRUE(tools.Validate(words));
  std::string text;
  ASSERT_TRUE(tools.Disassemble(words, &text));
  EXPECT_THAT(text, ::testing::HasSubstr("%9 = OpSDiv %int %int_n7 %int_4\n"
                                         "%10 = OpIMul %int %9 %int_4\n"
                                         "%8 = OpISub %int %int_n7 %10\n"));
}

TEST_F(Spirv, ReflectionGivesTheSpecializedLayout) {
  (*source_.mutable_constants())["depth"] = "5";
  (*source_.mutable_constants())["3"] = "4";
  const v1::Kernel kernel = Must(Prepare(code_)).reflection.program.kernels(0);
  EXPECT_EQ(ToExtent(kernel.block()), (Extent{8, 4, 1}));
  EXPECT_EQ(kernel.static_shared_bytes(), 5U * 4 * 8);
  std::vector<std::string> layout;
  for (const auto& b : kernel.bindings())
    layout.push_back(absl::StrCat(b.name(), " ", b.type(), " ", b.min_bytes()));
  for (const auto& p : kernel.parameters())
    layout.push_back(absl::StrCat(p.name(), " ", p.offset(), " ", p.size()));
  EXPECT_THAT(layout, ::testing::ElementsAre("Early 2 36", "Late 1 4", "gain 0 4", "origin 16 12",
                                             "turn 32 48"));
}

TEST_F(Spirv, BadConstantsAreNamed) {
  (*source_.mutable_constants())["depth"] = "3000000000";
  EXPECT_TRUE(IsInvalid(Prepare(code_), "depth", "i32"));
  (*source_.mutable_constants())["depth"] = "-1";
  EXPECT_TRUE(absl::IsInvalidArgument(Prepare(code_).status()));
  source_.clear_constants();
  (*source_.mutable_constants())["width"] = "1";
  EXPECT_TRUE(IsInvalid(Prepare(code_), "width", "0 depth"));
}

TEST_F(Spirv, OneDimensionalImagesAreUnsupported) {
  source_.set_code(
      "#version 450\nlayout(binding = 0, r32f) uniform image1D picture;"
      "void main() { imageStore(picture, 0, vec4(1)); }");
  EXPECT_TRUE(test::Fails(Prepare(Must(CompileGlsl(source_)).code), v1::ERROR_REASON_UNSUPPORTED,
                          "picture"));
}

TEST_F(Spirv, EveryTruncationIsRefused) {
  for (size_t size = 0; size < code_.size(); size += size < 40 ? 1 : 4) {
    ASSERT_TRUE(absl::IsInvalidArgument(Prepare(code_.substr(0, size)).status())) << size;
  }
}

TEST_F(Spirv, DamagedModulesAreRefusedOrReflected) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): so that it repeats.
  int refused = 0;
  for (int i = 0; i < 1000; ++i) {
    std::string damaged = code_;
    damaged[random() % damaged.size()] = static_cast<char>(random() % 64);
    const absl::Status status = Prepare(damaged).status();
    EXPECT_NE(ReasonOf(status), v1::ERROR_REASON_INTERNAL) << status;
    refused += status.ok() ? 0 : 1;
  }
  EXPECT_GT(refused, 500);
}

TEST(KernelSpirv, OnlyAGlobalVariableThatIsNotConstantKeepsValuesBetweenLaunches) {
  const auto keeps_values = [](std::string_view decoration, std::string_view space) {
    std::vector<uint32_t> words;
    EXPECT_TRUE(
        spvtools::SpirvTools(SPV_ENV_UNIVERSAL_1_0)
            .Assemble(absl::StrCat(decoration, " %int = OpTypeInt 32 0 %to = OpTypePointer ", space,
                                   " %int %n = OpVariable %to ", space),
                      &words));
    return HasProgramScopeVariables(
        {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint32_t)});
  };
  EXPECT_TRUE(keeps_values("", "CrossWorkgroup"));
  EXPECT_FALSE(keeps_values("OpDecorate %n Constant", "CrossWorkgroup"));
  EXPECT_FALSE(keeps_values("", "UniformConstant"));
  EXPECT_FALSE(keeps_values("", "Workgroup"));
}

}  // namespace
}  // namespace acceld::backend::shaders
