// TLS for the gRPC server, with files that can be replaced while it runs. Thread-safe.
#pragma once

#include <grpc/credentials.h>
#include <grpcpp/security/server_credentials.h>

#include <memory>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "server/config/tls_files.h"

namespace acceld::rpc {

// It outlives the server that has its credentials.
class Tls {
 public:
  explicit Tls(config::TlsFiles files) : files_(std::move(files)) {}

  // Call it once.
  std::shared_ptr<grpc::ServerCredentials> NewCredentials();
  // For new connections. They have an authority for clients if the first files had.
  void Replace(config::TlsFiles files);

 private:
  // gRPC asks before each handshake.
  static grpc_ssl_certificate_config_reload_status Fetch(
      void* self, grpc_ssl_server_certificate_config** config);

  absl::Mutex mutex_;
  config::TlsFiles files_ ABSL_GUARDED_BY(mutex_);
  bool changed_ ABSL_GUARDED_BY(mutex_) = true;
};

}  // namespace acceld::rpc
