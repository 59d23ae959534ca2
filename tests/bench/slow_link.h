// A TCP proxy on loopback that delays every byte, as distance does. Thread-safe.
#pragma once

#include <memory>
#include <string>

#include "absl/time/time.h"
#include "base/socket.h"
#include "base/thread_group.h"

namespace acceld::bench {

class SlowLink {
 public:
  // `target` is "127.0.0.1:PORT". Each direction gets half of `round_trip`.
  static absl::StatusOr<std::unique_ptr<SlowLink>> Start(const std::string& target,
                                                         absl::Duration round_trip);

  SlowLink(Waker stopping, absl::Duration delay) : stopping_(std::move(stopping)), delay_(delay) {}
  SlowLink(const SlowLink&) = delete;
  SlowLink& operator=(const SlowLink&) = delete;
  ~SlowLink() { stopping_.Wake(); }

  const std::string& address() const { return address_; }

 private:
  void AcceptAll(const Fd& listener, uint16_t target_port);
  void Carry(const Fd& from, const Fd& to) const;

  const Waker stopping_;
  const absl::Duration delay_;
  std::string address_;
  ThreadGroup threads_;
};

}  // namespace acceld::bench
