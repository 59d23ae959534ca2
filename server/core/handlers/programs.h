// Loading programs. Thread-safe.
#pragma once

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "acceld/v1/session.pb.h"
#include "server/core/session/session.h"
#include "server/core/util/call.h"

namespace acceld::core {

absl::StatusOr<v1::Program> LoadProgram(Session& session, const v1::LoadProgramRequest& request,
                                        const Call& call);
absl::StatusOr<v1::ValidateResponse> Validate(Session& session,
                                              const v1::LoadProgramRequest& request,
                                              const Call& call);
absl::StatusOr<v1::Program> GetProgram(Session& session, const v1::GetProgramRequest& request,
                                       const Call& call);
absl::StatusOr<v1::Occupancy> GetOccupancy(Session& session, const v1::GetOccupancyRequest& request,
                                           const Call& call);
absl::StatusOr<v1::BufferInfo> OpenSymbol(Session& session, const v1::OpenSymbolRequest& request,
                                          const Call& call);

}  // namespace acceld::core
