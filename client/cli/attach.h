// accelctl attach.
#pragma once

#include "absl/status/status.h"
#include "acceld/client.h"

namespace acceld::cli {

// The link goes to standard output, and what to do with it to standard error.
absl::Status PrintAttachLink(const Client& client);

}  // namespace acceld::cli
