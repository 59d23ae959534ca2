#include "server/rpc/doorkeeper.h"

#include <fcntl.h>
#include <grpc/grpc_security_constants.h>
#include <grpcpp/security/auth_context.h>
#include <grpcpp/server_posix.h>
#include <grpcpp/support/server_interceptor.h>

#include "absl/strings/match.h"
#include "acceld/v1/service.grpc.pb.h"
#include "base/crypto.h"
#include "base/grpc_support.h"
#include "base/peer_user.h"
#include "server/rpc/session_call.h"
#include "server/rpc/tcp.h"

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

// It lasts as long as its call's thread is taken.
class CallCounter final : public grpc::experimental::Interceptor {
 public:
  CallCounter(const Doorkeeper& doorkeeper, grpc::ServerContextBase& context)
      : doorkeeper_(doorkeeper), context_(context) {}

  void Intercept(grpc::experimental::InterceptorBatchMethods* methods) override {
    if (methods->QueryInterceptionHookPoint(
            grpc::experimental::InterceptionHookPoints::POST_RECV_INITIAL_METADATA) &&
        !call_.emplace(doorkeeper_, context_).CountAsUnauthenticated()) {
      context_.TryCancel();
    }
    methods->Proceed();
  }

 private:
  const Doorkeeper& doorkeeper_;
  grpc::ServerContextBase& context_;
  std::optional<Doorkeeper::Call> call_;
};

class CallCounters final : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  explicit CallCounters(const Doorkeeper& doorkeeper) : doorkeeper_(doorkeeper) {}

  grpc::experimental::Interceptor* CreateServerInterceptor(
      grpc::experimental::ServerRpcInfo* call) override {
    // gRPC gives a method that does not exist a name of its own.
    if (call->method() != nullptr && absl::StartsWith(call->method(), own_prefix_)) return nullptr;
    return new CallCounter(doorkeeper_, *call->server_context());
  }

 private:
  const Doorkeeper& doorkeeper_;
  const std::string own_prefix_ = absl::StrCat("/", v1::Acceld::service_full_name(), "/");
};

}  // namespace

Doorkeeper::Call::Call(const Doorkeeper& doorkeeper, grpc::ServerContextBase& context)
    : Connections::Call(doorkeeper.connections_, ConnectionName(context),
                        [&context] { context.TryCancel(); }),
      doorkeeper_(doorkeeper),
      context_(context) {}

absl::StatusOr<core::Caller> Doorkeeper::Call::Authenticate() {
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
        doorkeeper_.authorities_->Follow(CertificatesOf(*security), peer().authorities_version);
  }
  return Connections::Call::Authenticate(std::move(credentials));
}

void Doorkeeper::CountOtherServices(grpc::ServerBuilder& builder) const {
  std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> factories;
  factories.push_back(std::make_unique<CallCounters>(*this));
  builder.experimental().SetInterceptorCreators(std::move(factories));
}

void Doorkeeper::AdmitUnixSocket(grpc::Server& server, Fd socket) {
  Peer peer = Peer::OfUnixSocket(socket.get());
  AdmitWithoutTls(server, std::move(socket), std::move(peer));
}

void Doorkeeper::AdmitTcp(grpc::Server& server, Fd socket) {
  const auto end = PeerEnd(socket.get());
  if (!end) return;
  TuneConnection(socket.get());
  Peer peer{.user = TcpPeerUser(socket.get()), .host = end->host};
  AdmitWithoutTls(server, std::move(socket), std::move(peer));
}

void Doorkeeper::AdmitWithoutTls(grpc::Server& server, Fd socket, Peer peer) {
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

void Doorkeeper::AdmitTls(grpc::experimental::ExternalConnectionAcceptor& acceptor, Fd socket) {
  const auto own = LocalEnd(socket.get());
  const auto end = PeerEnd(socket.get());
  if (!own || !end) return;
  TuneConnection(socket.get());
  std::string name = NameOfTlsPeer(*end);
  Peer peer{.host = end->host, .authorities_version = authorities_->version()};
  // A balancer on this host, which uses the public address, must not lend callers its own user.
  if (IsLocalhost(*own) && IsLocalhost(*end)) peer.user = TcpPeerUser(socket.get());
  if (!connections_.IsFreeFor(name, peer.user)) peer.user.reset();
  if (!connections_.Add(std::move(name), socket, std::move(peer), IsLocalhost(*end))) return;
  grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection{
      .fd = socket.Release()};
  acceptor.HandleNewConnection(&connection);
}

}  // namespace acceld::rpc
