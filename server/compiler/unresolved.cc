#include "server/compiler/unresolved.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "backends/toolchain/elf.h"
#include "base/bytes.h"

namespace acceld::compile {
namespace {

// How compilers say it. The name follows `before`, perhaps in quotes, and `after` follows the name.
struct Diagnostic {
  std::string_view before;
  std::string_view after = {};
  // Whether a variable gets the same words.
  bool any_identifier = false;
};

constexpr auto kDiagnostics = std::to_array<Diagnostic>({
    // GCC, Clang and their linkers
    {"implicit declaration of function "},
    {"call to undeclared function "},
    {"undeclared identifier ", "", true},
    {"undefined reference to "},
    {"undefined symbol: "},
    {"undefined hidden symbol: "},
    {"undefined protected symbol: "},
    // NVRTC, nvcc and ptxas
    {"error: calling a __host__ function("},
    {"identifier ", " is undefined", true},
    {"Unresolved extern function "},
    // PoCL
    {"Cannot find symbol "},
    // glslang
    {"error: ", " : no matching overloaded function found"},
    {":     ", "("},  // The line after "No function definition (body) found:".
    // naga
    {"no definition in scope for identifier: ", "", true},
    // Slang
    {"undefined identifier ", "", true},
    {"unresolved external symbol "},
    // XLA
    {"custom call to "},
    {"No FFI handler registered for "},
    {"Custom call target "},
});

bool IsInName(char c) { return absl::ascii_isalnum(c) || c == '_'; }

void SkipQuotes(std::string_view& text, bool also_space) {
  // GCC's are outside ASCII.
  while (!text.empty() &&
         (text[0] == '\'' || text[0] == '"' || text[0] == '`' || !absl::ascii_isascii(text[0]) ||
          (also_space && absl::ascii_isspace(text[0])))) {
    text.remove_prefix(1);
  }
}

std::string_view TakeName(std::string_view& text) {
  const std::string_view name(text.begin(), std::ranges::find_if_not(text, IsInName));
  text.remove_prefix(name.size());
  return name;
}

// "sleep" for "_Z5sleepj" or "sleep@GLIBC_2.2.5". A function in a namespace keeps its symbol.
std::string SourceName(std::string_view symbol) {
  symbol = TakeName(symbol);
  std::string_view rest = symbol;
  if (!absl::ConsumePrefix(&rest, "_Z")) return std::string(symbol);
  const size_t digits = std::min(rest.find_first_not_of("0123456789"), rest.size());
  size_t length = 0;
  if (!absl::SimpleAtoi(rest.substr(0, digits), &length)) return std::string(symbol);
  return std::string(rest.substr(digits, length));
}

bool IsCalledIn(std::string_view text, std::string_view name) {
  for (size_t at = text.find(name); at != std::string_view::npos; at = text.find(name, at + 1)) {
    if ((at == 0 || !IsInName(text[at - 1])) &&
        absl::StripLeadingAsciiWhitespace(text.substr(at + name.size())).starts_with('(')) {
      return true;
    }
  }
  return false;
}

void AddElfImports(const backend::ElfFile& file, std::vector<std::string>& names) {
  for (const auto& [unused, header, table] : file.sections) {
    if ((header.sh_type != SHT_SYMTAB && header.sh_type != SHT_DYNSYM) ||
        header.sh_link >= file.sections.size()) {
      continue;
    }
    const std::string_view strings = file.sections[header.sh_link].bytes;
    for (size_t at = 0; const auto symbol = ReadAt<Elf64_Sym>(table, at); at += sizeof(Elf64_Sym)) {
      if (symbol->st_shndx == SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) != STT_OBJECT &&
          symbol->st_name < strings.size()) {
        names.push_back(SourceName(strings.substr(symbol->st_name, 256)));
      }
    }
  }
}

void AddSpirvImports(std::string_view module, std::vector<std::string>& names) {
  constexpr uint32_t kDecorate = 71;
  constexpr uint32_t kLinkageAttributes = 41;
  constexpr uint32_t kImport = 1;
  constexpr size_t kWord = 4;
  for (size_t at = 5 * kWord; const auto first = ReadAt<uint32_t>(module, at);) {
    const std::string_view instruction = module.substr(at, (*first >> 16) * kWord);
    if (instruction.empty()) return;
    at += instruction.size();
    if ((*first & 0xFFFF) == kDecorate && instruction.size() >= 5 * kWord &&
        ReadAt<uint32_t>(instruction, 2 * kWord) == kLinkageAttributes &&
        ReadAt<uint32_t>(instruction, instruction.size() - kWord) == kImport) {
      names.push_back(SourceName(instruction.substr(3 * kWord)));
    }
  }
}

}  // namespace

std::vector<std::string> ImportsOf(std::string_view binary) {
  constexpr uint32_t kSpirvMagic = 0x07230203;
  std::vector<std::string> names;
  if (ReadAt<uint32_t>(binary, 0) == kSpirvMagic) AddSpirvImports(binary, names);
  if (!binary.starts_with(ELFMAG)) return names;
  if (const auto file = backend::ElfFile::Read(binary); file.ok()) AddElfImports(*file, names);
  return names;
}

std::vector<std::string> MissingIn(std::string_view log, const v1::ProgramSource& source) {
  std::vector<std::string> names;
  for (const auto& [before, after, any_identifier] : kDiagnostics) {
    for (size_t at = log.find(before); at != std::string_view::npos;
         at = log.find(before, at + 1)) {
      std::string_view rest = log.substr(at + before.size());
      SkipQuotes(rest, /*also_space=*/true);
      const std::string_view name = TakeName(rest);
      SkipQuotes(rest, /*also_space=*/false);
      if (name.empty() || !rest.starts_with(after)) continue;
      const auto calls_it = [&](const auto& file) { return IsCalledIn(file.second, name); };
      if (!any_identifier || IsCalledIn(source.code(), name) ||
          std::ranges::any_of(source.headers(), calls_it)) {
        names.push_back(SourceName(name));
      }
    }
  }
  return names;
}

}  // namespace acceld::compile
