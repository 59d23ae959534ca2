// Copies and fills of any bytes, out of the few that a backend has. Belongs to the worker's main
// thread.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "backends/backend.h"
#include "server/compiler/composite.h"
#include "server/worker/runtime/memory/image_bytes.h"

namespace acceld::worker {

// The two have the same size. Either may be part of an image, and even part of a texel.
absl::Status CopyBytes(compile::CommandSink& sink, const Place& source, const Place& target);
// To the start of `target`, which may be an image.
absl::Status WriteBytes(compile::CommandSink& sink, const backend::Range& target,
                        std::string_view bytes);
// The pattern has 1, 2, 4, 8 or 16 bytes.
absl::Status FillBuffer(compile::CommandSink& sink, const backend::Range& target,
                        std::string_view pattern);
absl::Status ClearImage(compile::CommandSink& sink, const Place& target, std::string_view texel);

}  // namespace acceld::worker
