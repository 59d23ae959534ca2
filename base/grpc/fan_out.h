// Sends one request to several daemons at once.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/proto_utils.h>

#include <algorithm>
#include <cstddef>
#include <deque>
#include <memory>
#include <string>

#include "absl/time/time.h"
#include "base/clock.h"
#include "base/grpc/grpc_support.h"

namespace acceld {

// Belongs to one thread.
template <typename Response>
class FanOut {
 public:
  struct Answer {
    grpc::ClientContext context;
    grpc::Status status;
    Response response;
    std::unique_ptr<grpc::ClientAsyncResponseReader<google::protobuf::MessageLite>> call;
  };

  FanOut() = default;
  FanOut(const FanOut&) = delete;
  FanOut& operator=(const FanOut&) = delete;
  ~FanOut() { Drain(queue_); }

  // `prepare` gives the context its metadata and a deadline.
  template <typename Preparer>
  void Ask(const std::shared_ptr<grpc::Channel>& channel, const std::string& method,
           const google::protobuf::MessageLite& request, Preparer prepare) {
    using Message = google::protobuf::MessageLite;
    Answer& answer = answers_.emplace_back();
    prepare(answer.context);
    answer.call = grpc::TemplatedGenericStub<Message, Message>(channel).PrepareUnaryCall(
        &answer.context, method, request, &queue_);
    answer.call->StartCall();
    answer.call->Finish(&answer.response, &answer.status, &answer);
  }

  // In the order of asking. The first success leaves the others only `grace`, so that a host that
  // is down costs little.
  const std::deque<Answer>& Collect(absl::Duration grace) {
    absl::Time cutoff = absl::InfiniteFuture();
    for (size_t awaited = answers_.size(); awaited > 0;) {
      void* tag = nullptr;
      bool ok = false;
      if (queue_.AsyncNext(&tag, &ok, DeadlineAfter(cutoff - MonotonicNow())) ==
          grpc::CompletionQueue::TIMEOUT) {
        for (Answer& answer : answers_) answer.context.TryCancel();
        cutoff = absl::InfiniteFuture();
        continue;
      }
      --awaited;
      if (static_cast<Answer*>(tag)->status.ok()) cutoff = std::min(cutoff, MonotonicNow() + grace);
    }
    return answers_;
  }

 private:
  grpc::CompletionQueue queue_;
  std::deque<Answer> answers_;
};

}  // namespace acceld
