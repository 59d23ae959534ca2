#include "server/core/transfer/upload_cache.h"

#include <atomic>

#include "absl/strings/escaping.h"
#include "base/status_macros.h"

namespace acceld::core {
namespace {

FileCache CacheOf(const Session& session) {
  const uint64_t max_bytes = session.environment().settings.upload_cache_bytes;
  return {session.CacheFolder("uploads", max_bytes), max_bytes};
}

}  // namespace

absl::Status CheckDigest(std::string_view sha256) {
  if (sha256.size() == kSha256Bytes) return absl::OkStatus();
  return InvalidArgument("the hash has ", sha256.size(), " bytes; a SHA-256 has ", kSha256Bytes);
}

UploadKeeper::UploadKeeper(const Session& session, std::string sha256, uint64_t size)
    : claimed_(std::move(sha256)), writer_(CacheOf(session), claimed_, size) {}

void UploadKeeper::Add(const absl::Cord& data) {
  for (const std::string_view piece : data.Chunks()) {
    hash_.Add(piece);
    writer_.Append(piece);
  }
}

absl::Status UploadKeeper::Finish() {
  if (const std::string real = hash_.Finish(); real != claimed_) {
    return InvalidArgument("the bytes were written but not cached: their SHA-256 is ",
                           absl::BytesToHexString(real), ", not ",
                           absl::BytesToHexString(claimed_));
  }
  writer_.Commit();
  return absl::OkStatus();
}

namespace {

absl::StatusOr<v1::WriteFromCacheResponse> CopyFromCache(Session& session,
                                                         const v1::WriteFromCacheRequest& request,
                                                         const Call& call) {
  Upload upload(session, call);
  RETURN_IF_ERROR(upload.Open(Through::kBuffer, request.range(), request.waits()));
  const auto entry = CacheOf(session).Find(request.sha256());
  v1::WriteFromCacheResponse response;
  if (entry && entry->size != upload.remaining()) {
    return InvalidArgument("the cached upload has ", entry->size, " bytes, but the range has ",
                           upload.remaining());
  }
  if (entry) {
    uint64_t offset = 0;
    bool readable = true;
    const absl::Status written = upload.Write(entry->size, [&](std::span<char> room) {
      readable = entry->Read(std::exchange(offset, offset + room.size()), room);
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
