// The cases that show how acceld holds up under numbers and distance. Each checks its results.
#pragma once

#include "absl/status/statusor.h"
#include "tests/bench/setup.h"

namespace acceld::bench {

// Millions of launches a second, of all clients together.
absl::StatusOr<Samples> Clients(const Setup& setup, int count);
absl::StatusOr<Samples> DummyClients(const Setup& setup, int count);
// Microseconds for each call, in a session with `count` buffers.
absl::StatusOr<Samples> LiveBuffers(const Setup& setup, int count);
// Microseconds to write a new small upload, with `count` entries in a cache that is full.
absl::StatusOr<Samples> CacheStores(const Setup& setup, int count);
// Bytes of the daemon's memory for each buffer.
absl::StatusOr<Samples> BufferMemory(const Setup& setup);
// Milliseconds for `count` launches and one wait, where a round trip takes 10.
absl::StatusOr<Samples> OverSlowLink(const Setup& setup, int count);
// Percent of one core with eight open sessions: for the daemon, or for each of their workers.
absl::StatusOr<Samples> IdleCpu(const Setup& setup, bool of_workers);
// GB/s of a copy from the device to Vulkan on the same GPU: within it, or through the host.
absl::StatusOr<Samples> CopyToVulkan(const Setup& setup, bool staged);

}  // namespace acceld::bench
