#include "server/rpc/peers.h"

#include <grpcpp/create_channel.h>

#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "acceld/v1/error.pb.h"
#include "acceld/v1/service.grpc.pb.h"
#include "base/addresses.h"
#include "base/api/errors.h"
#include "base/grpc/fan_out.h"
#include "base/grpc/grpc_support.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "grpc/health/v1/health.pb.h"
#include "server/core/handlers/tickets.h"
#include "server/core/transfer/transfers.h"

namespace acceld::rpc {
namespace {

constexpr absl::Duration kPeerTimeout = absl::Seconds(5);
// Each restart of a peer leaves an entry behind.
constexpr size_t kMaxKnownPeers = 256;

// The client would take the peer's own reason, such as a lost device, for this session's.
absl::Status PeerError(const grpc::Status& status) {
  const std::string message = "the other daemon: " + PrintableLine(status.error_message(), kKiB);
  const grpc::StatusCode code = status.error_code();
  return code == grpc::StatusCode::INVALID_ARGUMENT || code == grpc::StatusCode::UNAUTHENTICATED
             ? InvalidArgument(message)
             : Unavailable(message);
}

// If the peer ends the call early, its status tells why.
absl::Status Pump(const SessionCall& call, const v1::SendBufferRequest& request,
                  grpc::ClientWriter<v1::WriteBufferRequest>& writer) {
  core::Download download(call.session(), call.call());
  RETURN_IF_ERROR(download.Open(core::Through::kBuffer, request.range(), request.waits()));
  v1::WriteBufferRequest message;
  message.mutable_range()->set_size(download.remaining());
  while (writer.Write(message)) {
    message.Clear();
    ASSIGN_OR_RETURN(const absl::Cord chunk, download.Read());
    if (chunk.empty()) {
      writer.WritesDone();
      break;
    }
    message.set_data(chunk);
  }
  return absl::OkStatus();
}

}  // namespace

std::string BootService(std::string_view boot_id) { return absl::StrCat("boot/", boot_id); }

void Peers::Trust(std::string authority) {
  const absl::MutexLock lock(mutex_);
  authority_ = std::move(authority);
  found_.clear();
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> Peers::Find(const std::string& boot_id) {
  grpc::SslCredentialsOptions tls;
  {
    const absl::MutexLock lock(mutex_);
    if (const auto known = found_.find(boot_id); known != found_.end()) return known->second;
    tls.pem_root_certs = authority_;
  }
  const std::vector<NodeAddress> nodes = ResolveNodes(list_);
  const auto security =
      AsksForTls(list_) ? grpc::SslCredentials(tls) : grpc::InsecureChannelCredentials();
  grpc::health::v1::HealthCheckRequest question;
  question.set_service(BootService(boot_id));
  std::vector<std::shared_ptr<grpc::Channel>> channels;
  FanOut<grpc::health::v1::HealthCheckResponse> fan_out;
  for (const NodeAddress& node : nodes) {
    channels.push_back(grpc::CreateCustomChannel(node.target, security, ChannelArgumentsFor(node)));
    fan_out.Ask(channels.back(), "/grpc.health.v1.Health/Check", question,
                [](auto& context) { context.set_deadline(DeadlineAfter(kPeerTimeout)); });
  }
  const auto& answers = fan_out.Collect(absl::ZeroDuration());
  std::string silence;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const grpc::Status& status = answers[i].status;
    if (status.ok()) {
      const absl::MutexLock lock(mutex_);
      if (found_.size() >= kMaxKnownPeers) found_.clear();
      return found_[boot_id] = channels[i];
    }
    if (status.error_code() != grpc::StatusCode::NOT_FOUND)
      silence = absl::StrCat("; ", nodes[i].target, " did not answer: ", status.error_message());
  }
  const std::string message = "the ticket's daemon is not among this one's --peers" + silence;
  return silence.empty() ? MakeError(v1::ERROR_REASON_PERMISSION_DENIED, message)
                         : Unavailable(message);
}

absl::StatusOr<v1::WriteBufferResponse> Peers::Send(const SessionCall& call,
                                                    const grpc::ServerContextBase& parent,
                                                    const v1::SendBufferRequest& request) {
  ASSIGN_OR_RETURN(const std::string boot_id, core::IssuerOf(request.ticket()));
  ASSIGN_OR_RETURN(const auto channel, Find(boot_id));
  const auto context = grpc::ClientContext::FromServerContext(parent);
  // This uses the ticket at once, so it cannot expire while the source waits for earlier work.
  context->AddMetadata(kTicketKey, request.ticket());
  v1::WriteBufferResponse response;
  const auto writer = v1::Acceld::NewStub(channel)->ReceiveBuffer(context.get(), &response);
  const absl::Status read = Pump(call, request, *writer);
  if (!read.ok()) context->TryCancel();
  const grpc::Status written = writer->Finish();
  RETURN_IF_ERROR(read);
  if (written.ok()) return response;
  const absl::MutexLock lock(mutex_);
  found_.erase(boot_id);
  return PeerError(written);
}

}  // namespace acceld::rpc
