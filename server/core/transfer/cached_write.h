// Uploads whose bytes come from the tenant's cache. Thread-safe.
#pragma once

#include "absl/status/statusor.h"
#include "acceld/v1/session.pb.h"
#include "base/os/file_cache.h"
#include "server/core/session/session.h"
#include "server/core/util/call.h"

namespace acceld::core {

FileCache UploadCacheOf(const Session& session);

absl::StatusOr<v1::WriteFromCacheResponse> WriteFromCache(Session& session,
                                                          const v1::WriteFromCacheRequest& request,
                                                          const Call& call);

}  // namespace acceld::core
