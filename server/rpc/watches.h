// The calls that stream news until the client leaves. Each runs on its call's thread.
#pragma once

#include <grpcpp/support/sync_stream.h>

#include "server/core/core.h"
#include "server/rpc/session_call.h"

namespace acceld::rpc {

absl::Status StreamPressure(core::Core& core, const core::Caller& caller,
                            const grpc::ServerContext& context,
                            grpc::ServerWriter<v1::PressureEvent>& writer);
absl::Status StreamTrace(core::Core& core, const core::Caller& caller,
                         const grpc::ServerContext& context, const v1::TraceSessionRequest& request,
                         grpc::ServerWriter<v1::TraceSessionResponse>& writer);

}  // namespace acceld::rpc
