// The Compile call, which a worker without a device answers. Thread-safe.
#pragma once

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "server/core/session/environment.h"
#include "server/core/tenancy/tenants.h"
#include "server/core/util/call.h"

namespace acceld::core {

absl::StatusOr<v1::CompileResponse> Compile(const Environment& environment, Tenant& tenant,
                                            const v1::CompileRequest& request, const Call& call);

}  // namespace acceld::core
