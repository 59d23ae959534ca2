#include "tests/drivers/cuda/cubin.h"

#include <elf.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <utility>

#include "absl/strings/strip.h"

namespace acceld::test::cuda {
namespace {

// The attributes in .nv.info sections. NVIDIA does not document them, but cuobjdump prints them.
enum class Attribute : uint8_t {
  kMaxThreads = 0x05,
  kRequiredThreads = 0x10,
  kStackBytes = 0x12,
  kParameter = 0x17,
  kRegisters = 0x2F,
  kApiVersion = 0x37,
  kCluster = 0x3D,
  kLargeParameter = 0x45,
};

constexpr unsigned kEntryFlag = 0x10;

template <typename T>
T Load(const char* bytes) {
  T value;
  std::memcpy(static_cast<void*>(&value), bytes, sizeof(T));
  return value;
}

// Each record is a format, an attribute and 16 bits, which for format 4 count the bytes after them.
template <typename Visit>
void ForEachRecord(std::string_view records, Visit visit) {
  for (size_t at = 0; at + 4 <= records.size();) {
    const char* record = records.data() + at;
    const bool sized = record[0] == 4;
    visit(static_cast<uint8_t>(record[1]), record + (sized ? 4 : 2));
    at += 4 + (sized ? Load<uint16_t>(record + 2) : 0);
  }
}

class CubinReader {
 public:
  explicit CubinReader(const char* image) : image_(image), header_(Load<Elf64_Ehdr>(image)) {}

  Cubin Read() && {
    // CUDA 13, and CUDA 12 from Blackwell on, moved the architecture within the flags.
    const bool new_flags = header_.e_ident[EI_ABIVERSION] >= 8;
    cubin_.capability = static_cast<int>(header_.e_flags >> (new_flags ? 8 : 0) & 0xFF);
    cubin_.specific = (header_.e_flags & (new_flags ? 0x8 : 0x800)) != 0;
    cubin_.toolkit_major = new_flags ? 13 : static_cast<int>(header_.e_version / 10);
    for (size_t i = 0; i < header_.e_shnum; ++i) {
      if (Section(i).sh_type == SHT_SYMTAB) ReadSymbols(Section(i));
    }
    for (size_t i = 0; i < header_.e_shnum; ++i) ReadSection(Section(i));
    return std::move(cubin_);
  }

 private:
  Elf64_Shdr Section(size_t index) const {
    return Load<Elf64_Shdr>(image_ + header_.e_shoff + index * sizeof(Elf64_Shdr));
  }
  std::string_view Bytes(const Elf64_Shdr& section) const {
    return {image_ + section.sh_offset, section.sh_size};
  }
  const char* String(size_t table, size_t offset) const {
    return image_ + Section(table).sh_offset + offset;
  }

  void ReadSymbols(const Elf64_Shdr& table) {
    for (size_t i = 0; i < table.sh_size / sizeof(Elf64_Sym); ++i) {
      const auto symbol = Load<Elf64_Sym>(Bytes(table).data() + i * sizeof(Elf64_Sym));
      if (symbol.st_shndx == SHN_UNDEF || symbol.st_shndx >= header_.e_shnum) continue;
      const char* name = String(table.sh_link, symbol.st_name);
      const Elf64_Shdr home = Section(symbol.st_shndx);
      const std::string_view place = String(header_.e_shstrndx, home.sh_name);
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && (symbol.st_other & kEntryFlag) != 0) {
        by_symbol_[i] = &cubin_.kernels[name];
      } else if (symbol.st_size > 0 &&
                 (place.starts_with(".nv.global") || place == ".nv.constant3")) {
        cubin_.variables[name] = {
            symbol.st_size,
            place == ".nv.global" ? "" : Bytes(home).substr(symbol.st_value, symbol.st_size)};
      }
    }
  }

  KernelInfo* KernelAfter(std::string_view prefix, std::string_view name) {
    if (!absl::ConsumePrefix(&name, prefix)) return nullptr;
    const auto found = cubin_.kernels.find(std::string(name));
    return found != cubin_.kernels.end() ? &found->second : nullptr;
  }

  void ReadSection(const Elf64_Shdr& section) {
    const std::string_view name = String(header_.e_shstrndx, section.sh_name);
    if (name == ".nv.info") {
      ForEachRecord(Bytes(section), [&](uint8_t id, const char* value) {
        ReadShared(static_cast<Attribute>(id), value);
      });
    } else if (name == ".nv.compat") {
      constexpr uint8_t kSpecificTarget = 0x09;
      ForEachRecord(Bytes(section), [&](uint8_t id, const char* value) {
        if (id == kSpecificTarget) cubin_.specific = *value != 0;
      });
    } else if (name == ".nv_debug_ptx_txt") {
      cubin_.ptx = Bytes(section);
      std::ranges::replace(cubin_.ptx, '\0', '\n');
    } else if (KernelInfo* described = KernelAfter(".nv.info.", name)) {
      ForEachRecord(Bytes(section), [&](uint8_t id, const char* value) {
        ReadOwn(static_cast<Attribute>(id), value, *described);
      });
    } else if (KernelInfo* sharing = KernelAfter(".nv.shared.", name)) {
      // From Hopper on, the section begins with 1 KiB that the system reserves.
      const uint64_t reserved = cubin_.capability >= 90 ? 1024 : 0;
      sharing->shared_bytes = section.sh_size - std::min(section.sh_size, reserved);
    }
  }

  // These name their kernel by its symbol.
  void ReadShared(Attribute attribute, const char* value) {
    if (attribute != Attribute::kRegisters && attribute != Attribute::kStackBytes) return;
    const auto [symbol, number] = Load<std::array<uint32_t, 2>>(value);
    if (!by_symbol_.contains(symbol)) return;
    KernelInfo& kernel = *by_symbol_[symbol];
    (attribute == Attribute::kRegisters ? kernel.registers : kernel.local_bytes) = number;
  }

  void ReadOwn(Attribute attribute, const char* value, KernelInfo& kernel) {
    using Triple = std::array<uint32_t, 3>;
    if (attribute == Attribute::kParameter || attribute == Attribute::kLargeParameter) {
      const size_t ordinal = Load<uint16_t>(value + 4);
      const auto bits = Load<uint32_t>(value + 8);
      kernel.parameters.resize(std::max(kernel.parameters.size(), ordinal + 1));
      kernel.parameters[ordinal] = {Load<uint16_t>(value + 6), attribute == Attribute::kParameter
                                                                   ? bits >> 18
                                                                   : bits & 0xFFFF};
    } else if (attribute == Attribute::kMaxThreads || attribute == Attribute::kRequiredThreads) {
      const auto threads = Load<Triple>(value);
      kernel.max_threads = std::min(kernel.max_threads, threads[0] * threads[1] * threads[2]);
      if (attribute == Attribute::kRequiredThreads) kernel.block = threads;
    } else if (attribute == Attribute::kCluster) {
      kernel.cluster = Load<Triple>(value);
    } else if (attribute == Attribute::kApiVersion) {
      cubin_.toolkit_major = Load<int32_t>(value) / 10;
    }
  }

  const char* const image_;
  const Elf64_Ehdr header_;
  Cubin cubin_;
  std::map<size_t, KernelInfo*> by_symbol_;
};

}  // namespace

std::optional<Cubin> Cubin::Read(const char* image) {
  if (std::strncmp(image, ELFMAG, SELFMAG) != 0) return std::nullopt;
  const auto header = Load<Elf64_Ehdr>(image);
  if (header.e_machine != EM_CUDA || header.e_type != ET_EXEC) return std::nullopt;
  return CubinReader(image).Read();
}

std::vector<FatbinEntry> ReadFatbin(const char* image) {
  // With LZ4 or Zstandard.
  constexpr uint64_t kCompressed = 0x2000 | 0x8000;
  if (std::strncmp(image, "\x50\xED\x55\xBA", 4) != 0) return {};
  std::vector<FatbinEntry> entries;
  const char* entry = image + Load<uint16_t>(image + 6);
  for (const char* end = entry + Load<uint64_t>(image + 8); entry < end;) {
    const char* body = entry + Load<uint32_t>(entry + 4);
    entries.push_back({.is_ptx = Load<uint16_t>(entry) == 1,
                       .compressed = (Load<uint64_t>(entry + 40) & kCompressed) != 0,
                       .capability = Load<int32_t>(entry + 28),
                       .image = body});
    entry = body + Load<uint64_t>(entry + 8);
  }
  return entries;
}

}  // namespace acceld::test::cuda
