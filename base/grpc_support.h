// What the daemon and the client library agree on about gRPC. Thread-safe.
#pragma once

#include <grpcpp/support/status.h>

#include "absl/status/status.h"

namespace acceld {

// Request metadata; service.proto describes each.
inline constexpr const char* kSessionKey = "acceld-session";
inline constexpr const char* kRetryKey = "acceld-retry-key";
inline constexpr const char* kAfterBatchKey = "acceld-after-batch";
inline constexpr const char* kAuthorizationKey = "authorization";

// These carry the ErrorDetail in the status's details.
grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

// Chooses the gRPC I/O engine and the malloc thresholds that give the least latency and the most
// throughput. It affects the whole process. Call it first in main, before any thread starts.
void TuneProcessForGrpc();

}  // namespace acceld
