#include "server/core/testing/in_process_worker.h"

#include "absl/log/check.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/ipc/ring_channel.h"

namespace acceld::core {

InProcessWorker::InProcessWorker(std::unique_ptr<worker::Listener> listener)
    : listener_(std::move(listener)), start_([this] { CHECK_OK(listener_->OnControl({})); }) {}

void InProcessWorker::AwaitStart() {
  if (start_.joinable()) start_.join();
}

std::vector<std::string_view> InProcessWorker::BodiesOf(wire::Type type) const {
  std::vector<std::string_view> bodies;
  for (std::string_view rest = received_; !rest.empty();) {
    const auto header = wire::Take<MessageHeader>(rest);
    const std::string_view body = wire::TakeBytes(rest, header.size);
    if (header.type == static_cast<uint32_t>(type)) bodies.push_back(body);
  }
  return bodies;
}

std::vector<SentOperation> InProcessWorker::Operations() const {
  std::vector<SentOperation> operations;
  for (std::string_view rest : BodiesOf(wire::Type::kOperation)) {
    SentOperation& operation = operations.emplace_back(wire::Take<wire::Operation>(rest));
    const wire::Operation& header = operation.header;
    while (operation.waits.size() < header.wait_count)
      operation.waits.push_back(wire::Take<wire::Point>(rest));
    wire::TakeBytes(rest, header.access_count * sizeof(wire::Access));
    if (header.error_bytes > 0) {
      v1::Error error;
      CHECK(error.ParseFromString(wire::TakeBytes(rest, header.error_bytes)));
      operation.error = FromProto(error);
    }
    operation.body = rest;
  }
  return operations;
}

absl::Status InProcessWorker::Say(const worker::Reply& reply) {
  AwaitStart();
  return listener_->OnReplies({&reply, 1});
}

void InProcessWorker::Exit(const absl::Status& cause) {
  AwaitStart();
  if (const auto listener = std::move(listener_)) listener->OnExit(killed_.ok() ? cause : killed_);
}

absl::StatusOr<worker::Link> InProcessLauncher::Start(const worker::ControlRequest::Open& /*open*/,
                                                      std::unique_ptr<worker::Listener> listener) {
  const auto& worker =
      workers_.emplace_back(std::make_shared<InProcessWorker>(std::move(listener)));
  return worker::Link{worker, worker, worker};
}

}  // namespace acceld::core
