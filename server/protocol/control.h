// Sends control.proto messages over a packet socket. Each travels as a sealed file in memory, so
// one of any size is a single packet and the sender never blocks. Thread-safe.
#pragma once

#include <cstddef>
#include <string_view>

#include "absl/status/status.h"
#include "base/os/file.h"
#include "server/protocol/control.pb.h"

namespace acceld::worker {

// The descriptors that a worker starts with, after standard output and error. One that only lists,
// probes or compiles has just the first.
inline constexpr int kControlFd = 3;
inline constexpr int kRingsFd = 4;
inline constexpr int kDoorbellFd = 5;
inline constexpr int kStagingFd = 6;
inline constexpr int kMappableFd = 7;
inline constexpr int kCompilerSupervisorFd = 8;

// The packets that a worker sends on kCompilerSupervisorFd. Each is answered with a ControlReply.
// Before each job. If that takes a new compiler process, a socket to it comes with the reply.
inline constexpr std::string_view kUseCompiler = "use";
// After a job that got no result. The reply's error says why the compiler process ended.
inline constexpr std::string_view kEndCompiler = "end";

// A larger one is compiled each time.
inline constexpr size_t kMaxCachedBinaryBytes = size_t{64} << 20;

// `attachment` is a descriptor that goes with it, or -1.
absl::Status SendControl(int socket, const google::protobuf::MessageLite& message,
                         int attachment = -1);

// Blocks until one comes. OutOfRange once the peer has gone.
absl::Status ReceiveControl(int socket, google::protobuf::MessageLite& message, size_t max_size,
                            Fd* attachment = nullptr);

// The same, but `binary` travels in a second file and does not count for `max_size`: a message
// that large could take a hundred times its size to parse.
absl::Status SendReply(int socket, ControlReply reply);
absl::Status ReceiveReply(int socket, ControlReply& reply, size_t max_size);

}  // namespace acceld::worker
