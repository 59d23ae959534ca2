#include "server/rpc/doorkeeper.h"

#include <fcntl.h>
#include <grpcpp/security/auth_context.h>
#include <grpcpp/server_posix.h>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/crypto.h"
#include "base/grpc_support.h"
#include "base/socket.h"
#include "server/rpc/session_call.h"

namespace acceld::rpc {
namespace {

// For one user, and so also the most connections that it can have.
constexpr int kMaxNumbers = 8192;

}  // namespace

void Doorkeeper::Admit(grpc::Server& server, Fd socket) {
  const auto user = PeerUser(socket.get());
  if (!user) return;
  {
    const absl::MutexLock lock(mutex_);
    int& taken = numbers_taken_[*user];
    // Each copy takes the next free number.
    for (; socket.valid(); socket = Fd(fcntl(socket.get(), F_DUPFD_CLOEXEC, socket.get() + 1))) {
      if (taken < kMaxNumbers && users_.try_emplace(socket.get(), *user).second) ++taken;
      if (const auto owner = users_.find(socket.get());
          owner != users_.end() && owner->second == *user)
        break;
    }
  }
  if (socket.valid()) grpc::AddInsecureChannelFromFd(&server, socket.Release());
}

bool Doorkeeper::IsLocal(const grpc::ServerContext& context) {
  const std::string peer = context.peer();
  return peer.starts_with("fd:") || peer.starts_with("unix");
}

absl::StatusOr<core::Caller> Doorkeeper::Identify(const grpc::ServerContext& context) const {
  constexpr std::string_view kScheme = "Bearer ";
  core::Credentials credentials;
  if (const std::string_view header = Metadata(context, kAuthorizationKey); !header.empty()) {
    // Any other scheme counts as a token that nobody has.
    credentials.token_sha256 =
        Sha256(absl::StartsWithIgnoreCase(header, kScheme) ? header.substr(kScheme.size()) : "");
  }
  if (const auto security = context.auth_context();
      security != nullptr && security->IsPeerAuthenticated()) {
    for (const grpc::string_ref& name : security->GetPeerIdentity()) {
      credentials.certificate_names.emplace_back(name.data(), name.size());
    }
  }
  const std::string peer = context.peer();
  std::string_view number = peer;
  if (int fd = 0; absl::ConsumePrefix(&number, "fd:") && absl::SimpleAtoi(number, &fd)) {
    const absl::MutexLock lock(mutex_);
    if (const auto owner = users_.find(fd); owner != users_.end()) credentials.user = owner->second;
  }
  return tenants_.Identify(std::move(credentials));
}

}  // namespace acceld::rpc
