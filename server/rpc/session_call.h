// One call's metadata, turned into what the core needs. Belongs to the call's thread.
#pragma once

#include <grpcpp/server_context.h>

#include <memory>
#include <string_view>

#include "server/core/core.h"

namespace acceld::rpc {

// Empty if absent.
std::string_view Metadata(const grpc::ServerContextBase& context, const char* key);

// For a synchronous call only.
core::Call CallOf(const grpc::ServerContext& context);

// Finds the call's session, keeps its lease while it exists, and honours acceld-after-batch.
class SessionCall {
 public:
  SessionCall(core::Core& core, const core::Caller& caller, const grpc::ServerContext& context);
  // For a call that has a ticket to the session.
  SessionCall(std::shared_ptr<core::Session> session, const grpc::ServerContext& context);
  SessionCall(const SessionCall&) = delete;
  SessionCall& operator=(const SessionCall&) = delete;
  ~SessionCall();

  // The rest may be used only if this is OK.
  const absl::Status& status() const { return status_; }
  core::Session& session() const { return *session_; }
  const core::Call& call() const { return call_; }

 private:
  absl::Status Begin(core::Core& core, const core::Caller& caller,
                     const grpc::ServerContext& context);

  const core::Call call_;
  std::shared_ptr<core::Session> session_;
  const absl::Status status_;
};

}  // namespace acceld::rpc
