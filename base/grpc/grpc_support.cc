#include "base/grpc/grpc_support.h"

#include <arpa/inet.h>
#include <malloc.h>
#include <netinet/in.h>

#include <cstdlib>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"

namespace acceld {
namespace {

// `target` is as gRPC takes it, with or without a scheme.
bool IsOnThisHost(std::string_view target) {
  if (target.starts_with("unix:") || target.starts_with("unix-abstract:")) return true;
  for (const std::string_view scheme : {"dns:", "ipv4:", "ipv6:", "///"})
    absl::ConsumePrefix(&target, scheme);
  std::string host = absl::ConsumePrefix(&target, "[")
                         ? std::string(target.substr(0, target.find(']')))
                         : std::string(target.substr(0, target.find(':')));
  absl::AsciiStrToLower(&host);
  if (host.ends_with('.')) host.pop_back();
  in_addr v4{};
  in6_addr v6{};
  if (inet_pton(AF_INET6, host.c_str(), &v6) == 1) {
    return IN6_IS_ADDR_LOOPBACK(&v6) || IN6_IS_ADDR_UNSPECIFIED(&v6) ||
           (IN6_IS_ADDR_V4MAPPED(&v6) && v6.s6_addr[12] == IN_LOOPBACKNET);
  }
  if (inet_aton(host.c_str(), &v4) != 0)
    return v4.s_addr == INADDR_ANY || ntohl(v4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  return host == "localhost" || host.ends_with(".localhost");
}

}  // namespace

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

grpc::ChannelArguments ChannelArgumentsFor(const NodeAddress& address) {
  grpc::ChannelArguments arguments;
  // Otherwise channels to one address share a connection.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  // A connection that has fallen silent must be replaced well within the default lease.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 5000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 10'000);
  // Recent versions of gRPC go by this one instead, which is a minute by default.
  arguments.SetInt("grpc.http2.ping_timeout_ms", 10'000);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  if (!address.authority.empty()) {
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, address.authority);
    arguments.SetSslTargetNameOverride(address.authority);
  }
  // For a name that was looked up, $no_proxy would no longer match.
  if (!address.authority.empty() || IsOnThisHost(address.target))
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return arguments;
}

gpr_timespec DeadlineAfter(absl::Duration timeout) {
  if (timeout <= absl::ZeroDuration()) return gpr_inf_past(GPR_CLOCK_MONOTONIC);
  if (timeout > absl::Hours(24 * 365)) return gpr_inf_future(GPR_CLOCK_MONOTONIC);
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_nanos(absl::ToInt64Nanoseconds(timeout), GPR_TIMESPAN));
}

void Drain(grpc::CompletionQueue& queue) {
  queue.Shutdown();
  void* tag = nullptr;
  bool ok = false;
  while (queue.Next(&tag, &ok)) {
  }
}

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread exists yet.
void TuneProcessForGrpc() {
  // The default engine hands every read to a thread pool, which more than doubles a round trip.
  // The older one also tells which descriptor a call came on, which the daemon needs to find the
  // call's connection.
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
