#include "base/grpc_support.h"

#include <malloc.h>

#include <cstdlib>

#include "base/errors.h"

namespace acceld {

grpc::Status ToGrpc(const absl::Status& status) {
  if (status.ok()) return grpc::Status::OK;
  const v1::Error error = ToProto(status);
  v1::RpcStatus details;
  details.set_code(error.code());
  details.set_message(error.message());
  details.add_details()->PackFrom(error.detail());
  return {static_cast<grpc::StatusCode>(error.code()), error.message(),
          details.SerializeAsString()};
}

absl::Status FromGrpc(const grpc::Status& status) {
  if (status.ok()) return absl::OkStatus();
  v1::RpcStatus details;
  v1::Error error;
  if (details.ParseFromString(status.error_details()) && !details.details().empty() &&
      details.details(0).UnpackTo(error.mutable_detail())) {
    error.set_code(status.error_code());
    error.set_message(status.error_message());
    return FromProto(error);
  }
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread exists yet.
void TuneProcessForGrpc() {
  // The default engine hands every read to a thread pool, which more than doubles a round trip.
  // The older one also tells which descriptor a call came on, which the daemon needs to know the
  // user of a Unix socket. A later gRPC may drop it; then that user counts as unknown.
  const char* chosen = std::getenv("GRPC_EXPERIMENTS");
  const std::string experiments =
      absl::StrCat(chosen != nullptr ? chosen : "-event_engine_client", ",-event_engine_listener");
  setenv("GRPC_EXPERIMENTS", experiments.c_str(), /*replace=*/1);
  // Otherwise each received chunk is fresh pages, and faulting them in costs more than the copy.
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace acceld
