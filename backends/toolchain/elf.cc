#include "backends/toolchain/elf.h"

#include <algorithm>
#include <cstddef>

#include "absl/strings/str_cat.h"
#include "base/api/errors.h"
#include "base/bytes.h"
#include "base/status_macros.h"

namespace acceld::backend {

absl::Status CheckPart(std::string_view part, uint64_t offset, uint64_t size,
                       std::string_view image) {
  if (RangeFits(offset, size, image.size())) return absl::OkStatus();
  return InvalidArgument("the binary is truncated: ", part, " needs ", size, " bytes at offset ",
                         offset, ", but there are ", image.size(), " in all");
}

absl::StatusOr<ElfFile> ElfFile::Read(std::string_view image) {
  if (!image.starts_with(ELFMAG)) return InvalidArgument("the binary has no ELF signature");
  RETURN_IF_ERROR(CheckPart("the ELF header", 0, sizeof(Elf64_Ehdr), image));
  ElfFile file{ReadAt<Elf64_Ehdr>(image, 0).value_or(Elf64_Ehdr())};
  const Elf64_Ehdr& header = file.header;
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_shentsize != sizeof(Elf64_Shdr) ||
      header.e_shstrndx >= header.e_shnum) {
    return InvalidArgument("the binary is not a 64-bit ELF file with sections");
  }
  RETURN_IF_ERROR(
      CheckPart("the section table", header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr), image));
  RETURN_IF_ERROR(CheckPart("the segment table", header.e_phoff,
                            uint64_t{header.e_phnum} * header.e_phentsize, image));
  for (uint64_t i = 0; i < header.e_shnum; ++i) {
    const auto section =
        ReadAt<Elf64_Shdr>(image, header.e_shoff + i * sizeof(Elf64_Shdr)).value_or(Elf64_Shdr());
    file.sections.push_back({.header = section});
    // Some of the processors' own types describe device memory, and have no bytes in the file.
    if (section.sh_type == SHT_NOBITS ||
        (section.sh_type >= SHT_LOPROC && section.sh_type <= SHT_HIPROC)) {
      continue;
    }
    RETURN_IF_ERROR(
        CheckPart(absl::StrCat("section ", i), section.sh_offset, section.sh_size, image));
    file.sections.back().bytes = image.substr(section.sh_offset, section.sh_size);
  }
  const std::string_view names = file.sections[header.e_shstrndx].bytes;
  for (Section& section : file.sections) {
    const std::string_view rest =
        names.substr(std::min<size_t>(section.header.sh_name, names.size()));
    section.name = rest.substr(0, rest.find('\0'));
  }
  return file;
}

std::string_view ElfFile::BytesOf(std::string_view name) const {
  const auto section = std::ranges::find(sections, name, &Section::name);
  return section == sections.end() ? std::string_view() : section->bytes;
}

}  // namespace acceld::backend
