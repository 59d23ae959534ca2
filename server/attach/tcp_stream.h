// One accepted connection, with or without TLS. One thread may read while others write.
#pragma once

#include <openssl/types.h>
#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "base/os/file.h"

namespace acceld::attach {

class TcpStream {
 public:
  // `socket` does not block. `tls` is null for none.
  TcpStream(Fd socket, SSL_CTX* tls);

  // From now on, reading and writing fail after that time, or after that many more bytes are read.
  void Limit(absl::Duration time, uint64_t bytes);
  // Both return once all is done, or are false.
  bool Read(std::span<char> target);
  // One thread at a time.
  bool Write(std::string_view bytes);
  // Ends the connection, and so every call that waits for it.
  void Cut() const;

 private:
  // Each returns how many bytes it has moved, or 0 at the end.
  size_t ReadSome(std::span<char> target);
  size_t WriteSome(std::string_view bytes);
  size_t WithoutTls(short event, absl::FunctionRef<ssize_t()> call) const;
  size_t WithTls(absl::FunctionRef<int(SSL*, size_t*)> call);
  bool Await(short event) const;

  const Fd socket_;
  // By the monotonic clock.
  std::atomic<int64_t> deadline_nanos_ = INT64_MAX;
  std::atomic<uint64_t> allowed_bytes_ = UINT64_MAX;
  // OpenSSL takes one call at a time for a connection.
  absl::Mutex tls_mutex_;
  const std::unique_ptr<SSL, void (*)(SSL*)> tls_ ABSL_PT_GUARDED_BY(tls_mutex_);
  std::array<char, 16384> buffer_{};
  std::span<char> unread_;
};

}  // namespace acceld::attach
