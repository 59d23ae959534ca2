// What the daemon and the client library agree on about gRPC. Thread-safe.
#pragma once

#include <grpcpp/completion_queue.h>
#include <grpcpp/support/channel_arguments.h>
#include <grpcpp/support/status.h>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "base/addresses.h"

namespace acceld {

// Request metadata; service.proto describes each.
inline constexpr const char* kSessionKey = "acceld-session";
inline constexpr const char* kRetryKey = "acceld-retry-key";
inline constexpr const char* kAfterBatchKey = "acceld-after-batch";
inline constexpr const char* kAuthorizationKey = "authorization";
inline constexpr const char* kTicketKey = "acceld-ticket";

// These carry the ErrorDetail in the status's details.
grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

// For a channel to a daemon: a connection of its own, watched by pings.
grpc::ChannelArguments ChannelArgumentsFor(const NodeAddress& address);

gpr_timespec DeadlineAfter(absl::Duration timeout);
void Drain(grpc::CompletionQueue& queue);

// Chooses the gRPC I/O engine and the malloc thresholds that give the least latency and the most
// throughput. It affects the whole process. Call it first in main, before any thread starts.
void TuneProcessForGrpc();

}  // namespace acceld
