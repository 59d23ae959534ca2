// Workers that are objects in the test's own process. One keeps what it is sent, and says only what
// the test has it say, on the test's thread. So nothing happens between two lines of a test.
#pragma once

#include <sched.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "server/core/link/link.h"
#include "server/core/link/output_log.h"
#include "server/protocol/control.pb.h"
#include "server/protocol/wire.h"

namespace acceld::core {

// An operation, as its worker has it.
struct SentOperation {
  wire::Operation header;
  std::vector<wire::Point> waits;
  absl::Status error;
  std::string body;
};

class InProcessWorker final : public worker::MessageChannel,
                              public worker::BulkMemory,
                              public worker::Supervisor {
 public:
  explicit InProcessWorker(std::unique_ptr<worker::Listener> listener);

  // The messages of one type that it has been sent so far.
  template <typename Message>
  std::vector<Message> Sent() const {
    std::vector<Message> found;
    for (std::string_view body : BodiesOf(Message::kType))
      found.push_back(wire::Take<Message>(body));
    return found;
  }
  std::vector<SentOperation> Operations() const;
  // Why the daemon wants it ended, or OK.
  const absl::Status& killed() const { return killed_; }

  // Returns the daemon's verdict on the reply.
  absl::Status Say(const worker::Reply& reply);
  // Ends it, with the daemon's cause if it has been killed. Does nothing the second time.
  void Exit(const absl::Status& cause);

  void Send(std::string_view messages) override { received_ += messages; }
  size_t backlog() const override { return 0; }
  absl::Status SendControl(const worker::ControlRequest& /*request*/, int /*attachment*/) override {
    return absl::OkStatus();
  }
  void BeginPolling() override {}
  bool Poll() override { return false; }
  void EndPolling() override {}
  bool finished() const override { return listener_ == nullptr; }

  worker::StagingArea staging() const override {
    return {staging_, {staging_.get(), wire::kStagingBytes}};
  }
  int mappable_fd() const override { return -1; }

  void AllowMemory(uint64_t /*bytes*/) override {}
  void Kill(absl::Status cause) override { killed_.Update(std::move(cause)); }
  worker::OutputLog& output() override { return output_; }
  bool limit_exceeded() const override { return false; }
  pid_t pid() const override { return 0; }

 private:
  std::vector<std::string_view> BodiesOf(wire::Type type) const;
  void AwaitStart();

  std::unique_ptr<worker::Listener> listener_;
  const std::shared_ptr<char[]> staging_{new char[wire::kStagingBytes]};
  std::string received_;
  absl::Status killed_;
  worker::OutputLog output_;
  // Says that the device is open, for which the test's thread is waiting.
  std::jthread start_;
};

class InProcessLauncher final : public worker::Launcher {
 public:
  absl::StatusOr<worker::Link> Start(const worker::ControlRequest::Open& open,
                                     std::unique_ptr<worker::Listener> listener) override;

  // Oldest first.
  const std::vector<std::shared_ptr<InProcessWorker>>& workers() const { return workers_; }

 private:
  std::vector<std::shared_ptr<InProcessWorker>> workers_;
};

}  // namespace acceld::core
