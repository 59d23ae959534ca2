#include "server/config/tls_files.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509.h>

#include <memory>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace acceld::config {
namespace {

template <typename T>
using Pointer = std::unique_ptr<T, void (*)(T*)>;

// The first that `text` has. The empty password keeps OpenSSL from asking for one.
template <typename T>
Pointer<T> ReadPem(const std::string& text, T* (*read)(BIO*, T**, pem_password_cb*, void*),
                   void (*free)(T*)) {
  const Pointer<BIO> source(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_vfree);
  std::string password;
  return {read(source.get(), nullptr, nullptr, password.data()), free};
}

Pointer<STACK_OF(X509)> ReadCertificates(const std::string& text) {
  const Pointer<BIO> source(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_vfree);
  Pointer<STACK_OF(X509)> certificates(sk_X509_new_null(), OSSL_STACK_OF_X509_free);
  std::string password;
  while (X509* next = PEM_read_bio_X509_AUX(source.get(), nullptr, nullptr, password.data()))
    sk_X509_push(certificates.get(), next);
  return certificates;
}

bool IsSignedBy(const std::string& chain, const std::string& authorities) {
  const absl::Cleanup forget_errors = ERR_clear_error;
  const auto presented = ReadCertificates(chain);
  const auto trusted = ReadCertificates(authorities);
  const Pointer<X509_STORE_CTX> check(X509_STORE_CTX_new(), X509_STORE_CTX_free);
  if (sk_X509_num(presented.get()) <= 0 ||
      X509_STORE_CTX_init(check.get(), nullptr, sk_X509_value(presented.get(), 0),
                          presented.get()) != 1) {
    return false;
  }
  X509_STORE_CTX_set0_trusted_stack(check.get(), trusted.get());
  // The handshake has checked the dates. Adding an authority must not end anybody's work.
  X509_STORE_CTX_set_flags(check.get(), X509_V_FLAG_NO_CHECK_TIME | X509_V_FLAG_PARTIAL_CHAIN);
  return X509_verify_cert(check.get()) == 1;
}

}  // namespace

std::shared_ptr<SSL_CTX> ServerContextOf(const TlsFiles& files) {
  const absl::Cleanup forget_errors = ERR_clear_error;
  const auto chain = ReadCertificates(files.certificate);
  const Pointer<X509> own(sk_X509_shift(chain.get()), X509_free);
  const auto key = ReadPem(files.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION);
  // With files that OpenSSL refuses, every handshake fails.
  SSL_CTX_use_cert_and_key(context.get(), own.get(), key.get(), chain.get(), /*override=*/1);
  return context;
}

absl::Status CheckTls(const TlsFiles& files) {
  const absl::Cleanup forget_errors = ERR_clear_error;
  const auto certificate = ReadPem(files.certificate, PEM_read_bio_X509, X509_free);
  const auto key = ReadPem(files.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (certificate == nullptr) return absl::InvalidArgumentError("the certificate is not in PEM");
  if (key == nullptr) return absl::InvalidArgumentError("the key is not in PEM, or has a password");
  if (X509_check_private_key(certificate.get(), key.get()) != 1) {
    return absl::InvalidArgumentError("the key is not that of the certificate");
  }
  for (const auto& [name, text] :
       {std::pair("client_ca", &files.client_ca), {"peer_ca", &files.peer_ca}}) {
    if (!text->empty() && ReadPem(*text, PEM_read_bio_X509, X509_free) == nullptr)
      return absl::InvalidArgumentError(std::string(name) + " has no certificate in PEM");
  }
  return absl::OkStatus();
}

void ClientAuthorities::Replace(const std::string& pem) {
  const absl::MutexLock lock(mutex_);
  if (pem == pem_) return;
  pem_ = pem;
  ++version_;
  verdicts_.clear();
}

uint64_t ClientAuthorities::version() const {
  const absl::MutexLock lock(mutex_);
  return version_;
}

std::function<bool()> ClientAuthorities::Follow(std::string chain, uint64_t version) {
  return [self = shared_from_this(), shared = std::make_shared<std::string>(std::move(chain)),
          version] { return self->Trusts(*shared, version); };
}

bool ClientAuthorities::Trusts(const std::string& chain, uint64_t version) {
  const absl::MutexLock lock(mutex_);
  if (version == version_) return true;
  const auto [verdict, is_new] = verdicts_.try_emplace(chain);
  if (is_new) verdict->second = IsSignedBy(chain, pem_);
  return verdict->second;
}

}  // namespace acceld::config
