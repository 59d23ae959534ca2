// TCP sockets for the gRPC server. Thread-safe.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/os/file.h"

namespace acceld::rpc {

// A listener for each of the host's addresses, all on one port. "0.0.0.0" and "::" both stand for
// every address of both families.
absl::StatusOr<std::vector<Fd>> ListenOnPort(const std::string& host, int port);

// Sends without delay, and has the kernel end an idle connection whose other host has vanished. The
// other kernel answers for a process that is stopped.
void TuneConnection(int socket);

struct TcpProgress {
  uint64_t bytes_received = 0;
  // Whether the other host has long left data, or probes of its full window, unanswered. The kernel
  // would go on for a quarter of an hour. TCP_USER_TIMEOUT shortens that, but also ends the
  // connection of a stopped process, whose window stays full.
  bool unanswered = false;
};

// All zero for another kind of socket.
TcpProgress ProgressOf(int socket);

}  // namespace acceld::rpc
