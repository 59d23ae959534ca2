// A session's lock, as the timers that all sessions share meet it.
#include "server/core/session/session.h"

#include <gtest/gtest.h>

#include <thread>

#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "acceld/v1/error.pb.h"
#include "server/core/session/session_state.h"
#include "server/core/testing/core_fixture.h"
#include "tests/support/matchers.h"

namespace acceld::core {
namespace {

using SessionTest = CoreFixture;

TEST_F(SessionTest, ABusySessionDelaysOnlyItsOwnTimers) {
  Start();
  TestClient& busy = NewClient();
  TestClient& other = NewClient();
  busy.Send("create_gate { id: 1 timeout { seconds: 1 } }");
  other.Send("create_gate { id: 1 timeout { seconds: 2 } }");
  absl::Notification locked;
  absl::Notification done;
  const std::jthread validating([&] {
    const Session::Lock state(busy.session());
    locked.Notify();
    done.WaitForNotification();
  });
  locked.WaitForNotification();
  Advance(absl::Seconds(2));
  EXPECT_TRUE(test::Fails(other.Outcome(1, 1), v1::ERROR_REASON_GATE_EXPIRED));

  absl::Notification caught_up;
  busy.session().Post([&](SessionState&) { caught_up.Notify(); });
  done.Notify();
  caught_up.WaitForNotification();
  EXPECT_TRUE(test::Fails(busy.Outcome(1, 1), v1::ERROR_REASON_GATE_EXPIRED));
}

}  // namespace
}  // namespace acceld::core
