#include "server/core/cache/upload_cache.h"

#include "absl/strings/escaping.h"
#include "base/api/errors.h"

namespace acceld::core {

absl::Status CheckDigest(std::string_view sha256) {
  if (sha256.size() == kSha256Bytes) return absl::OkStatus();
  return InvalidArgument("the hash has ", sha256.size(), " bytes; a SHA-256 has ", kSha256Bytes);
}

void UploadCacheWriter::Add(const absl::Cord& data) {
  for (const std::string_view piece : data.Chunks()) {
    hash_.Add(piece);
    writer_.Append(piece);
  }
}

absl::Status UploadCacheWriter::Finish() {
  if (const std::string real = hash_.Finish(); real != claimed_) {
    return InvalidArgument("the bytes were written but not cached: their SHA-256 is ",
                           absl::BytesToHexString(real), ", not ",
                           absl::BytesToHexString(claimed_));
  }
  writer_.Commit();
  return absl::OkStatus();
}

}  // namespace acceld::core
