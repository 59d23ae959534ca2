// What workers have compiled, in a FileCache. The daemon keeps it, so that they need no access to
// its files, and does not read the entries. Thread-safe.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "base/os/file_cache.h"

namespace acceld::core {

class CompileCache {
 public:
  // With an empty `folder`, nothing is kept.
  CompileCache(std::filesystem::path folder, uint64_t max_bytes)
      : files_(std::move(folder), max_bytes) {}

  // The worker checks that an entry is from its own compiler.
  static std::string Key(const v1::Device& device, const v1::ProgramSource& source);

  // Empty for a miss.
  std::string Find(const std::string& key) const;
  void Store(const std::string& key, std::string_view binary) const;

 private:
  const FileCache files_;
};

}  // namespace acceld::core
