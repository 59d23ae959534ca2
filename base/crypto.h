// Hashes and secrets, from OpenSSL. Thread-safe.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace acceld {

inline constexpr size_t kSha256Bytes = 32;

std::string Sha256(std::string_view data);

// The same, of bytes that come in pieces. Belongs to one thread.
class Sha256Stream {
 public:
  Sha256Stream();

  void Add(std::string_view data);
  std::string Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

// `bytes` unpredictable bytes, as twice as many hexadecimal digits.
std::string RandomHex(size_t bytes);
// Takes the same time wherever the two differ.
bool SecretsEqual(std::string_view first, std::string_view second);

}  // namespace acceld
