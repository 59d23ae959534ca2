#include "server/core/transfer/cached_write.h"

#include <atomic>
#include <cstdint>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "base/api/errors.h"
#include "base/status_macros.h"
#include "server/core/cache/upload_cache.h"
#include "server/core/transfer/transfers.h"

namespace acceld::core {
namespace {

absl::StatusOr<v1::WriteFromCacheResponse> CopyFromCache(Session& session,
                                                         const v1::WriteFromCacheRequest& request,
                                                         const Call& call) {
  Upload upload(session, call);
  RETURN_IF_ERROR(upload.Open(Through::kBuffer, request.range(), request.waits()));
  const auto entry = UploadCacheOf(session).Find(request.sha256());
  v1::WriteFromCacheResponse response;
  if (entry && entry->size != upload.remaining()) {
    return InvalidArgument("the cached upload has ", entry->size, " bytes, but the range has ",
                           upload.remaining());
  }
  if (entry) {
    uint64_t offset = 0;
    bool readable = true;
    const absl::Status written = upload.Write(entry->size, [&](std::span<char> destination) {
      readable = entry->Read(std::exchange(offset, offset + destination.size()), destination);
      return readable ? call.Check() : absl::DataLossError("");
    });
    // Also after a miss, or these chunks could land on top of those that the client then sends.
    RETURN_IF_ERROR(upload.Finish().status());
    if (readable) RETURN_IF_ERROR(written);
    response.set_found(readable);
  }
  session.environment().observer.UploadCacheUsed(response.found());
  return response;
}

}  // namespace

FileCache UploadCacheOf(const Session& session) {
  const uint64_t max_bytes = session.environment().settings.upload_cache_bytes;
  return {session.CacheFolder("uploads", max_bytes), max_bytes};
}

absl::StatusOr<v1::WriteFromCacheResponse> WriteFromCache(Session& session,
                                                          const v1::WriteFromCacheRequest& request,
                                                          const Call& call) {
  RETURN_IF_ERROR(CheckDigest(request.sha256()));
  std::atomic<bool> stopped = false;
  const Call stoppable{[&] { return stopped || !call.Check().ok(); }};
  v1::WriteFromCacheResponse response;
  const auto write = [&](uint64_t&) -> absl::Status {
    ASSIGN_OR_RETURN(response, CopyFromCache(session, request, stoppable));
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(session.writes().Run(request.write_id(), [&] { stopped = true; }, write));
  return response;
}

}  // namespace acceld::core
