// Uploads on disk, in a FileCache, by the hash of their bytes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "base/crypto.h"
#include "base/os/file_cache.h"

namespace acceld::core {

absl::Status CheckDigest(std::string_view sha256);

// Keeps the bytes of one upload, if they prove to have the hash that the client gave.
// Belongs to one thread.
class UploadCacheWriter {
 public:
  // `sha256` has passed CheckDigest.
  UploadCacheWriter(const FileCache& cache, std::string sha256, uint64_t size)
      : claimed_(std::move(sha256)), writer_(cache, claimed_, size) {}

  void Add(const absl::Cord& data);
  absl::Status Finish();

 private:
  const std::string claimed_;
  FileCache::Writer writer_;
  Sha256Stream hash_;
};

}  // namespace acceld::core
