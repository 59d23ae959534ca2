// Finds the host's PyTorch, by the description that the package acceld_torch leaves beside the
// library that it builds. It runs no Python and loads nothing, since either takes seconds.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "server/protocol/control.pb.h"

namespace acceld::worker {

// `place` is "auto", "off", or a folder: a Python environment, or one that the library was built
// in. The error says what to install.
absl::StatusOr<TorchInstallation> FindTorch(const std::string& place);

}  // namespace acceld::worker
