#include "server/config/tls_files.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include <memory>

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

}  // namespace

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

}  // namespace acceld::config
