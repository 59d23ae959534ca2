// A core whose workers are InProcessWorkers, and whose time moves only when the test says so. It
// has the devices dummy:0 and dummy:1, on two GPUs.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "acceld/v1/command.pb.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/session.pb.h"
#include "server/core/accounting/budgets.h"
#include "server/core/core.h"
#include "server/core/handlers/stream.h"
#include "server/core/process/probe.h"
#include "server/core/session/session.h"
#include "server/core/tenancy/policy.h"
#include "server/core/testing/in_process_worker.h"
#include "server/core/testing/text_messages.h"
#include "server/core/util/observer.h"
#include "server/core/util/settings.h"
#include "tests/support/matchers.h"

namespace acceld::core {

inline constexpr uint64_t kGpuBytes = 1024;
inline constexpr uint64_t kGranularity = 16;

// What a probe says of a backend that has these GPUs, each with kGpuBytes of memory.
worker::ProbeResult ProbeOf(const std::vector<std::string>& uuids,
                            v1::BackendKind backend = v1::BACKEND_KIND_DUMMY);

struct OpenedDevice {
  // Has the worker say that the first queue has run up to `value`.
  void Finish(uint64_t value) const;

  uint64_t id;
  uint64_t queue;
  InProcessWorker& worker;
};

// A session with a stream. But for Open, nothing here blocks.
class TestClient {
 public:
  TestClient(Core& core, const InProcessLauncher& launcher);

  Session& session() { return *session_; }
  absl::StatusOr<OpenedDevice> TryOpen(std::string_view name);
  OpenedDevice Open(std::string_view name = "dummy:0") { return test::Must(TryOpen(name)); }
  // A batch of one command, as for Parse.
  template <typename... Values>
  void Send(std::string_view command, const Values&... values) {
    Send(Parse<v1::Command>(command, values...));
  }
  void Send(const v1::Command& command);

  bool HasEnded(uint64_t timeline, uint64_t value);
  // DeadlineExceeded if it has not ended.
  absl::Status Outcome(uint64_t timeline, uint64_t value);
  // The error of the first command that has been rejected since the last call, or OK.
  absl::Status TakeRejection();
  bool CanAccept() { return stream_.Check(/*events=*/nullptr).can_accept; }

 private:
  const InProcessLauncher& launcher_;
  const std::shared_ptr<Session> session_;
  Stream stream_;
  uint64_t batches_ = 0;
};

class CoreFixture : public ::testing::Test {
 protected:
  ~CoreFixture() override;

  // Call it first. There are no warm workers.
  void Start(Settings settings = {}, const BudgetRules& rules = {},
             const TenantConfig& tenants = {});
  TestClient& NewClient() { return clients_.emplace_back(*core_, launcher_); }
  Core& core() { return *core_; }
  // In steps, so that timers which set others have their turns.
  void Advance(absl::Duration time);
  // Empty if it is not listed.
  v1::Budget BudgetOf(std::string_view name) const;

 private:
  Observer observer_;
  InProcessLauncher launcher_;
  std::unique_ptr<Core> core_;
  std::deque<TestClient> clients_;
};

}  // namespace acceld::core
