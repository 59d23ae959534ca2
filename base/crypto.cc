#include "base/crypto.h"

#include <openssl/rand.h>
#include <openssl/sha.h>

#include "absl/log/check.h"
#include "absl/strings/escaping.h"

namespace acceld {

std::string Sha256(std::string_view data) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(data.data()), data.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return digest;
}

std::string RandomHex(size_t bytes) {
  std::string random(bytes, '\0');
  CHECK_EQ(RAND_bytes(reinterpret_cast<unsigned char*>(random.data()), static_cast<int>(bytes)), 1);
  return absl::BytesToHexString(random);
}

}  // namespace acceld
