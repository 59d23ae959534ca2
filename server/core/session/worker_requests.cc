#include "server/core/session/worker_requests.h"

#include "base/status_macros.h"

namespace acceld::core {
namespace {

// Each may hold a program's source in memory until the worker gets to it.
constexpr size_t kMaxQuestions = 64;

}  // namespace

absl::Status Ask(Session& session, Device& device, worker::ControlRequest question,
                 const Call& call, AnswerTaker take, int attachment) {
  worker::Link link;
  {
    const Session::Lock state(session);
    RETURN_IF_ERROR(device.lost);
    if (device.questions.size() + device.abandoned_questions.size() >= kMaxQuestions) {
      return LimitExceeded(kMaxQuestions,
                           " loads and queries are waiting for the worker, which is the limit");
    }
    ASSIGN_OR_RETURN(const uint64_t id, state->objects.ClaimId(0));
    question.set_id(id);
    device.questions[id];
    link = device.link;
  }
  // Copying a large source takes a while, so it is done without the session's lock.
  const absl::Status delivery = link.messages->SendControl(question, attachment);

  Session::Lock state(session);
  const auto answered = [&] {
    return device.questions[question.id()].has_value() || !device.lost.ok();
  };
  // A failed send usually means that the worker has died, and its cause is the better error.
  const absl::Status waited =
      state.Await(call, answered, delivery.ok() ? absl::InfiniteDuration() : absl::Seconds(1));
  auto answer = std::move(device.questions.extract(question.id()).mapped());
  RETURN_IF_ERROR(state->ended);
  RETURN_IF_ERROR(device.lost);
  RETURN_IF_ERROR(delivery);
  if (!answer) {
    device.abandoned_questions.insert(question.id());
    return waited;
  }
  return answer->has_error() ? FromProto(answer->error()) : take(*state, *answer);
}

absl::StatusOr<v1::ReadOutputResponse> ReadOutput(Session& session,
                                                  const v1::ReadOutputRequest& request,
                                                  const Call& call) {
  ASSIGN_OR_RETURN(const auto device, session.Share<Device>(request.device()));
  worker::ControlRequest question;
  question.mutable_flush_output();
  worker::Output output;
  const absl::Status flushed = Ask(session, *device, question, call, [&](auto&, auto&) {
    output = device->link.supervisor->output().Take();
    return absl::OkStatus();
  });
  if (!flushed.ok()) {
    Session::Lock state(session);
    if (device->lost.ok()) return device->Locate(flushed);
    RETURN_IF_ERROR(state.Await(call, [&] { return device->link.messages == nullptr; }));
    output = std::exchange(device->last_output, {});
  }
  v1::ReadOutputResponse response;
  response.set_text(std::move(output.text));
  response.set_dropped_bytes(output.dropped_bytes);
  return response;
}

}  // namespace acceld::core
