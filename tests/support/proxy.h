// A TCP proxy on loopback that delays every byte, as distance does, or cuts connections.
// Thread-safe.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/ipc/socket.h"
#include "base/os/file.h"
#include "base/thread_group.h"

namespace acceld::test {

class Proxy {
 public:
  // `target` is "127.0.0.1:PORT". Each direction gets half of `round_trip`.
  static absl::StatusOr<std::unique_ptr<Proxy>> Start(
      const std::string& target, absl::Duration round_trip = absl::ZeroDuration());

  Proxy(Waker stopping, absl::Duration delay) : stopping_(std::move(stopping)), delay_(delay) {}
  Proxy(const Proxy&) = delete;
  Proxy& operator=(const Proxy&) = delete;
  ~Proxy() { stopping_.Wake(); }

  const std::string& address() const { return address_; }
  // From now on it cuts each connection after a random number of bytes, up to `bytes`. 0 cuts none.
  void CutWithin(uint64_t bytes) { cut_within_ = bytes; }
  uint64_t cuts() const { return cuts_.load(); }

 private:
  void AcceptAll(const Fd& listener, uint16_t target_port);
  void Carry(const Fd& from, const Fd& to, uint32_t seed);

  const Waker stopping_;
  const absl::Duration delay_;
  std::string address_;
  std::atomic<uint64_t> cut_within_ = 0;
  std::atomic<uint64_t> cuts_ = 0;
  ThreadGroup threads_;
};

}  // namespace acceld::test
