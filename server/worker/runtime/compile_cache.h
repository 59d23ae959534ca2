// Compiled programs in a FileCache, by the hash of all that went into them. Thread-safe.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "backends/backend.h"
#include "base/file_cache.h"

namespace acceld::worker {

class CompileCache {
 public:
  // With an empty `folder`, nothing is kept.
  CompileCache(std::filesystem::path folder, uint64_t max_bytes)
      : files_(std::move(folder), max_bytes) {}

  static std::string Key(std::string_view compiler_identity, const v1::ProgramSource& source);

  std::optional<backend::Binary> Find(const std::string& key) const;
  void Store(const std::string& key, const backend::Binary& binary) const;

 private:
  const FileCache files_;
};

}  // namespace acceld::worker
