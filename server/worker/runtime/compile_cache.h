// Compiled programs on disk, by the hash of all that went into them. Several workers may share the
// folder. It is only ever a shortcut: an unreadable entry is a miss, and a failed write is ignored.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "backends/backend.h"

namespace acceld::worker {

class CompileCache {
 public:
  // With an empty `folder`, nothing is kept.
  CompileCache(std::filesystem::path folder, uint64_t max_bytes)
      : folder_(std::move(folder)), max_bytes_(max_bytes) {}

  static std::string Key(std::string_view compiler_identity, const v1::ProgramSource& source);

  std::optional<backend::Binary> Find(const std::string& key) const;
  // Evicts the entries that were used longest ago, as far as the limit needs.
  void Store(const std::string& key, const backend::Binary& binary) const;

 private:
  void Evict() const;

  const std::filesystem::path folder_;
  const uint64_t max_bytes_;
};

}  // namespace acceld::worker
