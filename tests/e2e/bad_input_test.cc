// Each mistake gets a typed error that names the object, the value and the limit, and costs
// nothing.
#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "acceld/buffer.h"
#include "acceld/client.h"
#include "acceld/device.h"
#include "acceld/program.h"
#include "acceld/sync_point.h"
#include "acceld/v1/command.pb.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "acceld/v1/program.pb.h"
#include "base/text.h"
#include "tests/e2e/daemon_test.h"
#include "tests/support/fixtures.h"
#include "tests/support/kernels.h"
#include "tests/support/matchers.h"

namespace acceld::test {
namespace {

using BadInput = BackendTest;

TEST_P(BadInput, CommandsAreRefusedAndDataSurvives) {
  const Session session = NewSession();
  const Device device = Must(session.OpenDevice(GetParam()));
  const Queue queue = device.queue();
  const Words original(1500, 7);
  const Buffer buffer = Must(device.Upload(original));
  const std::string name = absl::StrCat("buffer ", buffer.id());

  EXPECT_TRUE(IsInvalid(
      queue.Copy(buffer.Slice(4096, 4096), buffer).Wait(), "copy 1 of queue",
      "range [4096, 8192) is outside " + name + " (6000 bytes) on " + device.info().name()));
  EXPECT_TRUE(IsInvalid(queue.Fill(buffer.Slice(UINT64_MAX, 2), uint8_t{0}).Wait(),
                        "18446744073709551617", name));
  EXPECT_TRUE(IsInvalid(queue.Copy(buffer.Slice(0, 100), buffer.Slice(99)).Wait(), "[0, 100)",
                        "[99, 199)", "overlap"));
  EXPECT_TRUE(IsInvalid(queue.Copy(buffer.Slice(0, 100), buffer.Slice(200, 50)).Wait(), "100 bytes",
                        "50 bytes"));
  EXPECT_TRUE(IsInvalid(queue.FillBytes(buffer, "abc").Wait(), "3 bytes"));
  EXPECT_TRUE(IsInvalid(queue.Fill(buffer.Slice(0, 6), 0U).Wait(), "6 bytes", "multiple"));
  EXPECT_TRUE(IsInvalid(queue.Update(buffer, std::string(70'000, 'x')).Wait(), "70000", "65536"));
  EXPECT_TRUE(IsInvalid(queue.Update(buffer, std::string(5 * kMiB, 'x')).Wait(), "5 MiB"));
  EXPECT_TRUE(IsInvalid(buffer.Write(std::string(20 * kMiB, 'x')), name, "6000 bytes"));
  EXPECT_TRUE(IsInvalid(buffer.Map(), name, "device_local"));

  const Buffer uniform = Must(device.Allocate(16, {.usage = {v1::BUFFER_USAGE_UNIFORM}}));
  EXPECT_TRUE(IsInvalid(queue.Copy(uniform, buffer).Wait(), "transfer_source"));
  EXPECT_TRUE(IsInvalid(uniform.Write(Words{1}), "transfer_destination"));

  const Buffer freed = Must(device.Allocate(4));
  freed.Free();
  EXPECT_TRUE(Fails(queue.Copy(freed, buffer).Wait(), v1::ERROR_REASON_UNKNOWN_OBJECT,
                    absl::StrCat(freed.id()), "freed"));
  const Buffer foreign = Must(Open().Upload(original));
  EXPECT_TRUE(
      Fails(queue.Fill(foreign, 0U).Wait(), v1::ERROR_REASON_UNKNOWN_OBJECT, "this session"));
  const Buffer elsewhere = Must(Must(session.OpenDevice("dummy")).Allocate(4));
  EXPECT_TRUE(IsInvalid(queue.Fill(elsewhere, 0U).Wait(), "is on dummy:0"));

  EXPECT_OK(session.Synchronize());
  EXPECT_EQ(Contents(buffer), original);
}

TEST_P(BadInput, LaunchesAreCheckedAgainstTheKernel) {
  const Device device = Open(GetParam());
  const Program program =
      Must(device.Load(KernelSource(device.info(), "saxpy").value_or(v1::ProgramSource())));
  const Kernel saxpy = Must(program.GetKernel());
  const Buffer x = Must(device.Upload(std::vector<float>{1}));
  const auto launch = [&](const LaunchShape& shape, absl::Span<const Argument> arguments) {
    return device.queue().Launch(saxpy, shape, arguments).Wait();
  };
  const LaunchShape good{.grid = 1, .block = kBlock};
  const std::vector<Argument> arguments = {x, x, 1.0F, 1U};

  EXPECT_TRUE(IsInvalid(launch(good, {x, x, 1.0F}), "it takes", "but got"));
  EXPECT_TRUE(IsInvalid(launch(good, {x, x, 1.0F, 1U, 1U}), "it takes", "but got"));
  EXPECT_TRUE(IsInvalid(launch(good, {x, x, 1.0, 1U}), "argument 2", "f64", "4 bytes"));
  EXPECT_TRUE(IsInvalid(launch(good, {x, x, x, 1U}), "argument 2", "a buffer"));
  EXPECT_TRUE(IsInvalid(launch(good, {x, x.Slice(8), 1.0F, 1U}), "argument 1", "outside"));
  EXPECT_TRUE(IsInvalid(
      launch(good, {x, Must(device.Allocate(4, {.usage = {v1::BUFFER_USAGE_INDEX}})), 1.0F, 1U}),
      "storage"));
  EXPECT_TRUE(IsInvalid(launch({.grid = 0, .block = kBlock}, arguments), "grid is 0x1x1"));
  EXPECT_TRUE(IsInvalid(launch({.grid = {1, 0}, .block = kBlock}, arguments), "grid is 1x0x1"));
  EXPECT_TRUE(IsInvalid(launch({.grid = {1, 1 << 20}, .block = kBlock}, arguments), "1x1048576x1",
                        "65535"));
  EXPECT_TRUE(IsInvalid(launch({.grid = 1, .block = 2048}, arguments), "2048x1x1", "1024"));
  EXPECT_TRUE(IsInvalid(launch({.grid = 1, .block = Dim(64, 64)}, arguments),
                        saxpy.layout().has_block() ? "64x64x1" : "4096 threads"));
  EXPECT_TRUE(IsInvalid(launch({.grid = 1, .block = kBlock, .shared_bytes = 1U << 30}, arguments),
                        "1073741824"));
  EXPECT_TRUE(Fails(program.GetKernel("nonesuch"), v1::ERROR_REASON_UNKNOWN_OBJECT, "nonesuch",
                    saxpy.layout().name()));
  EXPECT_TRUE(Fails(device.Load(v1::KERNEL_FORMAT_WGSL, "fn main() {}"),
                    v1::ERROR_REASON_UNSUPPORTED, "wgsl", "it takes"));

  const SyncPoint last = device.queue().Launch(saxpy, good, arguments);
  program.Unload();
  EXPECT_OK(last.Wait());
  EXPECT_TRUE(Fails(launch(good, arguments), v1::ERROR_REASON_UNKNOWN_OBJECT, "program"));
  EXPECT_EQ(Must(x.Read<float>()), std::vector<float>{2});
}

INSTANTIATE_TEST_SUITE_P(, BadInput, ::testing::Values("cuda", "vulkan", "cpu"), BackendTest::Name);

using Choice = DaemonTest;

TEST_F(Choice, AnExplicitChoiceNeverFallsBack) {
  Start();
  EXPECT_TRUE(Fails(NewSession().OpenDevice("cpu:0"), v1::ERROR_REASON_NO_DEVICE, "not enabled"));
  Start({}, "cpu,dummy,metal");
  const Session session = NewSession();
  EXPECT_TRUE(Fails(session.OpenDevice("metal"), v1::ERROR_REASON_NO_DEVICE, "not attached"));
  EXPECT_TRUE(Fails(session.OpenDevice("cpu:1"), v1::ERROR_REASON_NO_DEVICE, "cpu:0, dummy:0"));
  v1::DeviceRequirements needs;
  needs.add_kernel_formats(v1::KERNEL_FORMAT_DUMMY);
  EXPECT_TRUE(Fails(session.OpenDevice("cpu", needs), v1::ERROR_REASON_NO_DEVICE,
                    "cpu:0 does not take dummy"));
  const Device dummy = Must(session.OpenDevice("auto", needs));
  EXPECT_EQ(dummy.info().name(), "dummy:0");
  EXPECT_EQ(Must(session.OpenDevice()).info().name(), "cpu:0");
  EXPECT_EQ(Must(session.OpenDevice(dummy.info().uuid())).info().name(), "dummy:0");
}

TEST_F(Choice, ADeviceThatCannotBeOpenedSaysWhyAndCostsNothing) {
  Start({"--backend_option=dummy.fail_open=true,dummy.overhead=1MB"});
  const Session session = NewSession();
  EXPECT_TRUE(
      Fails(session.OpenDevice(), v1::ERROR_REASON_INTERNAL, "cannot open dummy:0", "injected"));
  EXPECT_TRUE(Must(session.Describe()).devices().empty());
  EXPECT_TRUE(Eventually([&] { return BudgetNamed("dummy").used_bytes() == 0; }));
}

}  // namespace
}  // namespace acceld::test
