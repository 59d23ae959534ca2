#include "server/rpc/calls/authenticator.h"

#include <fcntl.h>
#include <grpc/grpc_security_constants.h>
#include <grpcpp/security/auth_context.h>
#include <grpcpp/server_posix.h>

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "base/clock.h"
#include "base/crypto.h"
#include "base/grpc/grpc_support.h"
#include "base/os/peer_user.h"
#include "server/core/tenancy/policy.h"
#include "server/rpc/calls/call_context.h"
#include "server/rpc/connections/socket_ref.h"
#include "server/rpc/connections/tcp.h"

namespace acceld::rpc {
namespace {

// What gRPC calls the peer of a connection that it was given as a descriptor.
std::string NameOfDescriptor(int fd) { return absl::StrCat("fd:", fd); }

// The same for one that it was given to secure: a URI, less the zone of a link-local address.
std::string NameOfTlsPeer(const TcpEnd& peer) {
  return absl::StrContains(peer.host, ':') ? absl::StrCat("ipv6:%5B", peer.host, "%5D:", peer.port)
                                           : absl::StrCat("ipv4:", peer.host, ":", peer.port);
}

std::string ConnectionName(const grpc::ServerContextBase& context) {
  std::string name = context.peer();
  if (const size_t zone = name.find("%25"); zone != std::string::npos)
    name.erase(zone, name.rfind("%5D") - zone);
  return name;
}

bool IsLocalhost(const TcpEnd& end) { return end.host == "127.0.0.1" || end.host == "::1"; }

// The client's own is first.
std::string CertificatesOf(const grpc::AuthContext& security) {
  std::string pem;
  for (const char* name :
       {GRPC_X509_PEM_CERT_PROPERTY_NAME, GRPC_X509_PEM_CERT_CHAIN_PROPERTY_NAME}) {
    for (const grpc::string_ref& part : security.FindPropertyValues(name))
      pem.append(part.data(), part.size());
  }
  return pem;
}

}  // namespace

Authenticator::Call::Call(const Authenticator& authenticator, grpc::ServerContextBase& context)
    : Connections::Call(authenticator.connections_, ConnectionName(context),
                        [&context] { context.TryCancel(); }),
      authenticator_(authenticator),
      context_(context) {}

absl::StatusOr<core::Caller> Authenticator::Call::Authenticate() {
  constexpr std::string_view kScheme = "Bearer ";
  core::Credentials credentials;
  if (const std::string_view header = Metadata(context_, kAuthorizationKey); !header.empty()) {
    // Any other scheme counts as a token that nobody has.
    credentials.token_sha256 =
        Sha256(absl::StartsWithIgnoreCase(header, kScheme) ? header.substr(kScheme.size()) : "");
  }
  if (const auto security = context_.auth_context();
      security != nullptr && security->IsPeerAuthenticated()) {
    for (const grpc::string_ref& name : security->GetPeerIdentity()) {
      credentials.certificate_names.emplace_back(name.data(), name.size());
    }
    credentials.certificate_is_trusted =
        authenticator_.authorities_->Follow(CertificatesOf(*security), peer().authorities_version);
  }
  return Connections::Call::Authenticate(std::move(credentials));
}

void Authenticator::AdmitUnixSocket(grpc::Server& server, Fd socket) {
  Peer peer = Peer::OfUnixSocket(socket.get());
  AdmitAfterBacklog(std::move(socket), std::move(peer),
                    std::bind_front(&Authenticator::HandOver, this, std::ref(server)));
}

void Authenticator::AdmitTcp(grpc::Server& server, Fd socket) {
  const auto end = PeerEnd(socket.get());
  if (!end) return;
  TuneConnection(socket.get());
  Peer peer{.user = TcpPeerUser(socket.get()), .host = end->host};
  AdmitAfterBacklog(std::move(socket), std::move(peer),
                    std::bind_front(&Authenticator::HandOver, this, std::ref(server)));
}

void Authenticator::Stop() {
  stopping_ = true;
  delayed_.Join();
}

// gRPC reads all that it is sent, so a flood of calls can be held back only here.
void Authenticator::AdmitAfterBacklog(Fd socket, Peer peer,
                                      absl::AnyInvocable<void(Fd, Peer)> admit) {
  constexpr size_t kMaxWaiting = 64;
  if (!connections_.HasBacklog(peer)) return admit(std::move(socket), std::move(peer));
  if (delayed_.waiting() >= kMaxWaiting) return;
  delayed_.Run([this, socket = std::move(socket), peer = std::move(peer),
                admit = std::move(admit)]() mutable {
    // A client that only cancels many calls must not wait for ever.
    const absl::Time deadline = MonotonicNow() + absl::Seconds(5);
    while (!stopping_ && !HasBurst(SocketRef(socket.get()))) {
      if (!connections_.HasBacklog(peer) || MonotonicNow() > deadline)
        return admit(std::move(socket), std::move(peer));
      absl::SleepFor(absl::Milliseconds(10));
    }
  });
}

void Authenticator::HandOver(grpc::Server& server, Fd socket, Peer peer) {
  while (socket.valid()) {
    int wanted = socket.get();
    while (!connections_.IsFreeFor(NameOfDescriptor(wanted), peer.user)) ++wanted;
    if (wanted == socket.get()) break;
    // The copy gets the first unused number from there on.
    socket = Fd(fcntl(socket.get(), F_DUPFD_CLOEXEC, wanted));
  }
  if (socket.valid() && connections_.Add(NameOfDescriptor(socket.get()), socket, std::move(peer),
                                         /*reserve_name=*/true)) {
    grpc::AddInsecureChannelFromFd(&server, socket.Release());
  }
}

void Authenticator::AdmitTls(grpc::experimental::ExternalConnectionAcceptor& acceptor, Fd socket) {
  const auto own = LocalEnd(socket.get());
  const auto end = PeerEnd(socket.get());
  if (!own || !end) return;
  TuneConnection(socket.get());
  Peer peer{.host = end->host, .authorities_version = authorities_->version()};
  // A balancer on this host, which uses the public address, must not lend callers its own user.
  if (IsLocalhost(*own) && IsLocalhost(*end)) peer.user = TcpPeerUser(socket.get());
  const auto admit = [this, &acceptor, name = NameOfTlsPeer(*end), local = IsLocalhost(*end)](
                         Fd accepted, Peer known) {
    if (!connections_.IsFreeFor(name, known.user)) known.user.reset();
    if (!connections_.Add(name, accepted, std::move(known), /*reserve_name=*/local)) return;
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection{
        .fd = accepted.Release()};
    acceptor.HandleNewConnection(&connection);
  };
  AdmitAfterBacklog(std::move(socket), std::move(peer), admit);
}

}  // namespace acceld::rpc
