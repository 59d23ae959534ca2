// A fixture with a real daemon, which must still stop cleanly after the test.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "acceld/buffer.h"
#include "acceld/client.h"
#include "acceld/device.h"
#include "acceld/private_daemon.h"
#include "acceld/program.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "acceld/v1/session.pb.h"
#include "base/api/errors.h"
#include "tests/support/fixtures.h"
#include "tests/support/kernels.h"
#include "tests/support/matchers.h"

namespace acceld::test {

using Words = std::vector<uint32_t>;

inline constexpr uint64_t kMB = 1'000'000;
inline constexpr LaunchShape kOneThread{.grid = 1, .block = 1};
// For a wait that is meant to run out.
inline constexpr absl::Duration kBriefly = absl::Milliseconds(50);

class DaemonTest : public ::testing::Test {
 protected:
  void Start(std::vector<std::string> flags = {}, const std::string& backends = "dummy") {
    flags.push_back("--backends=" + backends);
    flags.emplace_back("--quiet");
    daemon_ = Must(PrivateDaemon::Start(kDaemonProgram, flags));
  }

  void TearDown() override {
    if (daemon_ != nullptr) {
      EXPECT_EQ(daemon_->Stop(), 0);
    }
  }

  Client client() const { return Client(daemon_->address()); }
  Session NewSession(const SessionOptions& options = {}) const {
    return Must(client().OpenSession(options));
  }
  // Through the shared-memory transport.
  Session LocalSession(const SessionOptions& options = {}) const {
    return Must(Connect(daemon_->local_address(), options));
  }
  // In a session of its own.
  Device Open(std::string_view name = "dummy") const { return Must(NewSession().OpenDevice(name)); }

  v1::Budget BudgetNamed(std::string_view name) const {
    const auto listing = Must(client().ListBudgets());
    const auto budget = std::ranges::find(listing.budgets(), name, &v1::Budget::name);
    if (budget == listing.budgets().end()) Abort(UnknownObject("no budget ", name));
    return *budget;
  }

  // From a line of the dummy backend's script.
  static Kernel Scripted(const Device& device, std::string_view line) {
    return Must(Must(device.Load(v1::KERNEL_FORMAT_DUMMY, line)).GetKernel());
  }

  // One of kernels.h.
  static Kernel Compiled(const Device& device, std::string_view name) {
    return Must(Must(device.Load(KernelSource(device.info(), name).value_or(v1::ProgramSource())))
                    .GetKernel());
  }

  static Words Contents(const Buffer& buffer) { return Must(buffer.Read<uint32_t>()); }

  std::unique_ptr<PrivateDaemon> daemon_;
};

// For a test that runs once on each backend that its suite lists.
class BackendTest : public DaemonTest, public ::testing::WithParamInterface<std::string> {
 public:
  static std::string Name(const ::testing::TestParamInfo<std::string>& info) { return info.param; }

 protected:
  void SetUp() override { StartOrSkip(GetParam()); }

  void StartOrSkip(const std::string& backend, std::vector<std::string> flags = {}) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe)
    if (std::getenv("VK_ADD_LAYER_PATH") != nullptr)
      flags.emplace_back("--backend_option=vulkan.validate=true");
    Start(flags, backend + ",dummy");
    v1::DeviceSelector selector;
    selector.set_name(backend);
    if (const auto found = client().ListDevices(selector); !found.ok())
      GTEST_SKIP() << found.status().message();
  }
};

}  // namespace acceld::test
