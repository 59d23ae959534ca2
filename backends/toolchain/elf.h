// Reads the ELF files that GPU compilers make. Any bytes are safe to pass. Thread-safe.
#pragma once

#include <elf.h>

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace acceld::backend {

struct ElfFile {
  struct Section {
    std::string_view name;
    Elf64_Shdr header;
    // Empty for one that has none in the file.
    std::string_view bytes;
  };

  // Drivers take an image without its length, and would read past the end of a truncated one.
  // This makes sure that everything the headers point to lies within it. The result views `image`.
  static absl::StatusOr<ElfFile> Read(std::string_view image);

  // The bytes of the first section of that name, if any.
  std::string_view BytesOf(std::string_view name) const;

  Elf64_Ehdr header;
  std::vector<Section> sections;
};

// Says that `image` is truncated, unless it has `part` where that should be.
absl::Status CheckPart(std::string_view part, uint64_t offset, uint64_t size,
                       std::string_view image);

}  // namespace acceld::backend
