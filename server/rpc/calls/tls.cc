#include "server/rpc/calls/tls.h"

namespace acceld::rpc {
namespace {

class WrappedCredentials final : public grpc::ServerCredentials {
 public:
  explicit WrappedCredentials(grpc_server_credentials* credentials)
      : ServerCredentials(credentials) {}
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> Tls::NewCredentials() {
  const absl::MutexLock lock(mutex_);
  // A client may have a token instead of a certificate, but a certificate must be good.
  const auto clients = files_.client_ca.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                                : GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY;
  return std::make_shared<WrappedCredentials>(grpc_ssl_server_credentials_create_with_options(
      grpc_ssl_server_credentials_create_options_using_config_fetcher(clients, Fetch, this)));
}

void Tls::Replace(config::TlsFiles files) {
  const absl::MutexLock lock(mutex_);
  files_ = std::move(files);
  changed_ = true;
}

grpc_ssl_certificate_config_reload_status Tls::Fetch(void* self,
                                                     grpc_ssl_server_certificate_config** config) {
  Tls& tls = *static_cast<Tls*>(self);
  const absl::MutexLock lock(tls.mutex_);
  if (!std::exchange(tls.changed_, false)) return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
  const auto& [certificate, key, client_ca, peer_ca] = tls.files_;
  const grpc_ssl_pem_key_cert_pair pair{key.c_str(), certificate.c_str()};
  *config = grpc_ssl_server_certificate_config_create(
      client_ca.empty() ? nullptr : client_ca.c_str(), &pair, 1);
  return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
}

}  // namespace acceld::rpc
