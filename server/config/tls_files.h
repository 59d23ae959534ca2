// The contents of the daemon's TLS files, in PEM.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

struct ssl_ctx_st;

namespace acceld::config {

struct TlsFiles {
  bool operator==(const TlsFiles&) const = default;

  // Its own, and then any intermediate ones.
  std::string certificate;
  std::string key;
  // The authorities for clients' certificates. Empty if none is asked for.
  std::string client_ca;
  // Those for other daemons'. Empty for the system's.
  std::string peer_ca;
};

// gRPC would take bad files, and then fail every handshake.
absl::Status CheckTls(const TlsFiles& files);
// For a server that asks for no client's certificate.
std::shared_ptr<ssl_ctx_st> ServerContextOf(const TlsFiles& files);

// The present `client_ca`, for certificates that passed a handshake under an earlier one.
// Thread-safe.
class ClientAuthorities : public std::enable_shared_from_this<ClientAuthorities> {
 public:
  void Replace(const std::string& pem);
  // Rises with each change.
  uint64_t version() const;
  // A function that tells whether `chain` is still trusted. The client's own certificate is first,
  // and its handshake began at `version`.
  std::function<bool()> Follow(std::string chain, uint64_t version);

 private:
  bool Trusts(const std::string& chain, uint64_t version);

  mutable absl::Mutex mutex_;
  std::string pem_ ABSL_GUARDED_BY(mutex_);
  uint64_t version_ ABSL_GUARDED_BY(mutex_) = 0;
  // Only connections from before the last change add to it.
  absl::flat_hash_map<std::string, bool> verdicts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace acceld::config
