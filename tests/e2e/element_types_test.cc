// Kernels, copies and writes take numbers only as what they are.
#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "acceld/buffer.h"
#include "acceld/device.h"
#include "acceld/program.h"
#include "acceld/v1/device.pb.h"
#include "tests/e2e/daemon_test.h"
#include "tests/support/matchers.h"

namespace acceld::test {
namespace {

using Floats = std::vector<float>;

class ElementTypes : public DaemonTest {
 protected:
  void SetUp() override {
    Start({}, "cpu");
    device_ = Open("cpu");
  }

  Kernel Load(std::string_view parameters, std::string_view body) const {
    const std::string source =
        absl::StrCat("ACCELD_KERNEL void k(const acceld_group* g, ", parameters, ") {", body, "}");
    return Must(Must(device_->Load(v1::KERNEL_FORMAT_C, source)).GetKernel());
  }
  absl::Status Run(const Kernel& kernel, absl::Span<const Argument> arguments) const {
    return device_->queue().Launch(kernel, kOneThread, arguments).Wait();
  }

  absl::StatusOr<Device> device_;
};

TEST_F(ElementTypes, AKernelRefusesOtherNumbersUnlessTheyAreReinterpreted) {
  const Kernel negate = Load("float* x", "*x = -*x;");
  const Buffer doubles = Must(device_->Upload(std::vector<double>{1}));
  EXPECT_TRUE(IsInvalid(Run(negate, {doubles}), "argument 0", "holds f64", "takes f32", "convert"));
  EXPECT_EQ(Must(doubles.Read<double>()), std::vector<double>{1});

  const Buffer bits = Must(device_->Upload(Words{0x3f800000}));
  EXPECT_TRUE(IsInvalid(Run(negate, {bits}), "holds u32"));
  EXPECT_OK(Run(negate, {bits.As(v1::NUMBER_FORMAT_F32)}));
  EXPECT_EQ(Must(bits.Read<float>()), Floats{-1});
  EXPECT_OK(Run(negate, {bits.As()}));
  EXPECT_OK(Run(negate, {Must(device_->Upload(std::string(4, '\0')))}));
  for (const std::string_view pointer : {"void* x", "char* x", "uint8_t* x"})
    EXPECT_OK(Run(Load(pointer, ""), {doubles}));
}

TEST_F(ElementTypes, AScalarKeepsItsValueOrIsRefused) {
  const Kernel store =
      Load("int64_t* out, uint16_t small, int32_t n", "*out = small + (int64_t)n;");
  const Buffer out = Must(device_->Allocate(8));
  EXPECT_OK(Run(store, {out, 65535, int64_t{-5}}));
  EXPECT_EQ(Must(out.Read<int64_t>()), std::vector<int64_t>{65530});
  EXPECT_TRUE(IsInvalid(Run(store, {out, 65536, 0}), "65536", "u16"));
  EXPECT_TRUE(IsInvalid(Run(store, {out, -1, 0}), "-1", "u16"));
  EXPECT_TRUE(IsInvalid(Run(store, {out, 0, 0x80000000U}), "u32", "i32"));
  EXPECT_TRUE(IsInvalid(Run(store, {out, 0, 3.0F}), "f32", "i32"));
}

TEST_F(ElementTypes, CopiesFillsAndWritesKeepValuesOrFail) {
  const Queue queue = device_->queue();
  const Buffer reals = Must(device_->Upload(Floats{1}));
  const Buffer words = Must(device_->Upload(Words{2}));
  EXPECT_TRUE(IsInvalid(queue.Copy(words, reals).Wait(), "are u32", "holds f32", "As()"));
  EXPECT_TRUE(IsInvalid(queue.Fill(reals, 3).Wait(), "are i32", "holds f32"));
  EXPECT_TRUE(IsInvalid(queue.Update(reals, Words{3}).Wait(), "are u32"));
  EXPECT_TRUE(IsInvalid(reals.Write(Words{3}), "are u32"));
  EXPECT_TRUE(IsInvalid(queue.Fill(words, -1).Wait(), "are i32", "holds u32"));
  EXPECT_EQ(Must(reals.Read<float>()), Floats{1});

  queue.Fill(words, 3);
  EXPECT_EQ(Contents(words), Words{3});
  queue.Copy(reals.As(), words);
  EXPECT_EQ(Contents(words), Words{0x3f800000});
  queue.Fill(reals, 0);
  EXPECT_EQ(Must(reals.Read<float>()), Floats{0});
}

}  // namespace
}  // namespace acceld::test
