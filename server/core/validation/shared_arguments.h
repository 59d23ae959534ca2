// Keeps a launch from changing the shared buffers among its arguments. Thread-safe.
#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "server/core/validation/arguments.h"
#include "server/protocol/wire.h"

namespace acceld::core {

// For each shared buffer that a launch names, whether its memory refuses writes.
using SharedArguments = absl::flat_hash_map<BufferId, bool>;

// Refuses a kernel that is known to write one. Otherwise the launch comes to only read them. The
// result has the ranges that nothing else protects from it, of which it must get temporary copies.
absl::StatusOr<std::vector<wire::Range>> ProtectShared(const SharedArguments& shared,
                                                       const v1::Device& device,
                                                       const v1::Program& program,
                                                       const v1::Kernel& kernel,
                                                       PackedLaunch& packed);

}  // namespace acceld::core
