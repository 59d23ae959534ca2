#include "client/cli/certificates.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/api/errors.h"
#include "base/crypto.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::cli {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;
using Extensions = std::vector<std::pair<int, std::string>>;

constexpr int kValidDays = 3653;

struct Identity {
  Owned<EVP_PKEY> key{EVP_EC_gen("P-256"), EVP_PKEY_free};
  Owned<X509> certificate{X509_new(), X509_free};
};

absl::Status OpenSslError() {
  std::array<char, 256> text{};
  ERR_error_string_n(ERR_get_error(), text.data(), text.size());
  return Internal("cannot make a certificate: ", text.data());
}

bool IsDnsName(std::string_view name) {
  const std::vector<std::string_view> labels = absl::StrSplit(name, '.');
  const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_'; };
  const auto is_label = [&](std::string_view label) {
    return !label.empty() && label.size() <= 63 && !label.starts_with('-') &&
           std::ranges::all_of(label, is_plain);
  };
  // A last label of digits is a mistyped address.
  return name.size() <= 253 && std::ranges::all_of(labels, is_label) &&
         !std::ranges::all_of(labels.back(), absl::ascii_isdigit);
}

absl::StatusOr<std::string> AlternativeName(const std::string& host) {
  const Owned<ASN1_OCTET_STRING> address(a2i_IPADDRESS(host.c_str()), ASN1_OCTET_STRING_free);
  if (address != nullptr && host.find_first_not_of("0:.") != std::string::npos) return "IP:" + host;
  if (IsDnsName(host)) return "DNS:" + host;
  return InvalidArgument("--host: \"", PrintableLine(host, 300),
                         "\" is not a name or an address that clients could connect to; write one "
                         "such as gpu-box.example.com or 192.0.2.7, without a port");
}

absl::Status Sign(const Identity& subject, const std::string& name, const Extensions& extensions,
                  const Identity& issuer) {
  X509* made = subject.certificate.get();
  uint64_t serial = 0;
  bool ok =
      made != nullptr && subject.key != nullptr && X509_set_version(made, X509_VERSION_3) &&
      RAND_bytes(reinterpret_cast<unsigned char*>(&serial), sizeof(serial)) == 1 &&
      ASN1_INTEGER_set_uint64(X509_get_serialNumber(made), serial | 1) &&
      // From yesterday, for clients whose clocks are behind.
      X509_time_adj_ex(X509_getm_notBefore(made), -1, 0, nullptr) &&
      X509_time_adj_ex(X509_getm_notAfter(made), kValidDays, 0, nullptr) &&
      X509_set_pubkey(made, subject.key.get()) &&
      X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "CN", MBSTRING_ASC,
                                 reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0) &&
      X509_set_issuer_name(made, X509_get_subject_name(issuer.certificate.get()));
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer.certificate.get(), made, nullptr, nullptr, 0);
  for (const auto& [kind, value] : extensions) {
    if (!ok) break;
    const Owned<X509_EXTENSION> extension(
        X509V3_EXT_conf_nid(nullptr, &context, kind, value.c_str()), X509_EXTENSION_free);
    ok = extension != nullptr && X509_add_ext(made, extension.get(), -1);
  }
  return ok && X509_sign(made, issuer.key.get(), EVP_sha256()) > 0 ? absl::OkStatus()
                                                                   : OpenSslError();
}

template <typename Writer, typename... Arguments>
absl::StatusOr<std::string> ToPem(Writer write, Arguments... arguments) {
  const Owned<BIO> sink(BIO_new(BIO_s_mem()), BIO_vfree);
  if (sink == nullptr || write(sink.get(), arguments...) != 1) return OpenSslError();
  char* text = nullptr;
  const size_t size = BIO_get_mem_data(sink.get(), &text);
  return std::string(text, size);
}

}  // namespace

absl::StatusOr<Certificates> MakeCertificates(const std::vector<std::string>& hosts) {
  std::vector<std::string> names;
  for (const std::string& host : hosts) {
    ASSIGN_OR_RETURN(names.emplace_back(), AlternativeName(host));
  }
  const Identity authority;
  const Identity daemon;
  // Its name is unique, so that a client can trust several in one file.
  RETURN_IF_ERROR(Sign(authority, "acceld authority " + RandomHex(8),
                       {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                        {NID_key_usage, "critical,keyCertSign"},
                        {NID_subject_key_identifier, "hash"}},
                       authority));
  RETURN_IF_ERROR(Sign(daemon, "acceld daemon",
                       {{NID_basic_constraints, "critical,CA:FALSE"},
                        {NID_key_usage, "critical,digitalSignature"},
                        {NID_ext_key_usage, "serverAuth"},
                        {NID_subject_key_identifier, "hash"},
                        {NID_authority_key_identifier, "keyid"},
                        {NID_subject_alt_name, absl::StrJoin(names, ",")}},
                       authority));
  Certificates files;
  ASSIGN_OR_RETURN(files.authority, ToPem(PEM_write_bio_X509, authority.certificate.get()));
  ASSIGN_OR_RETURN(files.certificate, ToPem(PEM_write_bio_X509, daemon.certificate.get()));
  ASSIGN_OR_RETURN(files.key, ToPem(PEM_write_bio_PrivateKey, daemon.key.get(), nullptr, nullptr, 0,
                                    nullptr, nullptr));
  return files;
}

}  // namespace acceld::cli
