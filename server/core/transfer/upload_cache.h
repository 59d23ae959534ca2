// A tenant's uploads on disk, by the hash of their bytes.
#pragma once

#include <string>

#include "base/crypto.h"
#include "base/os/file_cache.h"
#include "server/core/transfer/transfers.h"

namespace acceld::core {

absl::Status CheckDigest(std::string_view sha256);

// Keeps the bytes of one upload, if they prove to have the hash that the client gave.
// Belongs to one thread.
class UploadKeeper {
 public:
  // `sha256` has passed CheckDigest.
  UploadKeeper(const Session& session, std::string sha256, uint64_t size);

  void Add(const absl::Cord& data);
  absl::Status Finish();

 private:
  const std::string claimed_;
  FileCache::Writer writer_;
  Sha256Stream hash_;
};

// Thread-safe.
absl::StatusOr<v1::WriteFromCacheResponse> WriteFromCache(Session& session,
                                                          const v1::WriteFromCacheRequest& request,
                                                          const Call& call);

}  // namespace acceld::core
