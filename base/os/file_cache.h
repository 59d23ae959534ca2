// A bounded folder of entries named by a hash. Several threads, and processes of one host, may
// share it. It is only ever a shortcut: a damaged entry is a miss, and a write that fails is
// dropped. A process lists the folder at its first write, and from then on follows the changes.
//
// An entry is the file HEX.entry: its bytes, then their CRC-32C.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "absl/crc/crc32c.h"
#include "base/os/file.h"
#include "base/os/output_file.h"

namespace acceld {

class FileCache {
  class Index;

 public:
  // Its first `size` bytes have been checked. It stays readable even if it is evicted.
  struct Entry {
    // Whether all of `bytes` could be filled.
    bool Read(uint64_t offset, std::span<char> bytes) const;

    Fd file;
    uint64_t size = 0;
  };

  // A new entry, which nobody sees before Commit. Belongs to one thread.
  class Writer {
   public:
    Writer(const FileCache& cache, std::string_view hash, uint64_t size);
    Writer(const Writer&) = delete;
    Writer& operator=(const Writer&) = delete;
    ~Writer() { Release(); }

    void Append(std::string_view bytes);
    void Commit();

   private:
    void Release();

    const uint64_t max_bytes_;
    // Set while space is reserved there.
    Index* index_ = nullptr;
    uint64_t reserved_bytes_ = 0;
    std::optional<OutputFile> file_;
    absl::crc32c_t checksum_{0};
  };

  // With an empty `folder`, nothing is kept.
  FileCache(std::filesystem::path folder, uint64_t max_bytes)
      : folder_(std::move(folder)), max_bytes_(max_bytes) {}

  std::optional<Entry> Find(std::string_view hash) const;

 private:
  std::filesystem::path PathOf(std::string_view hash) const;

  const std::filesystem::path folder_;
  const uint64_t max_bytes_;
};

}  // namespace acceld
