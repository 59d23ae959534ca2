#include "backends/rocm/hipcc.h"

#include <elf.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "backends/backend.h"
#include "backends/cpp_kernels/command_options.h"
#include "backends/cpp_kernels/toolkit_run.h"
#include "backends/rocm/code_object.h"
#include "backends/toolchain/elf.h"
#include "base/bytes.h"
#include "base/os/file.h"
#include "base/status_macros.h"

namespace acceld::backend::rocm {
namespace {

const OptionRules& HipccRules() {
  static const absl::NoDestructor<OptionRules> rules(OptionRules{
      .compiler = "hipcc",
      .flags = "O0 O1 O2 O3 Os Ofast g gline-tables-only w Wall Wextra Werror Wno-* ffast-math "
               "fno-fast-math ffinite-math-only funroll-loops fno-unroll-loops munsafe-fp-atomics "
               "mno-unsafe-fp-atomics fgpu-flush-denormals-to-zero fno-gpu-flush-denormals-to-zero "
               "fno-hip-fp32-correctly-rounded-divide-sqrt mcumode mno-cumode mwavefrontsize64 "
               "mno-wavefrontsize64",
      .with_value = "std ffp-contract ftemplate-depth gpu-max-threads-per-block "
                    "mcode-object-version",
      .ignored = "c fPIC genco"});
  return *rules;
}

// What each of the variables that ToolkitRun adds points to, which its relocation tells.
std::vector<std::string> PointedSymbols(const ElfFile& file, int count) {
  const auto name_of = [&](std::string_view strings, const Elf64_Sym& symbol) {
    strings = file.BytesOf(strings);
    strings.remove_prefix(std::min<size_t>(symbol.st_name, strings.size()));
    return strings.substr(0, strings.find('\0'));
  };
  std::map<std::string, uint64_t> addresses;
  std::map<uint64_t, std::string> names;
  const std::string_view table = file.BytesOf(".symtab");
  for (size_t at = 0; const auto symbol = ReadAt<Elf64_Sym>(table, at); at += sizeof(Elf64_Sym)) {
    if (symbol->st_size == 0) continue;
    addresses[names[symbol->st_value] = name_of(".strtab", *symbol)] = symbol->st_value;
  }
  std::map<uint64_t, std::string> pointed;
  const std::string_view relocations = file.BytesOf(".rela.dyn");
  for (size_t at = 0; const auto entry = ReadAt<Elf64_Rela>(relocations, at);
       at += sizeof(Elf64_Rela)) {
    const uint64_t index = ELF64_R_SYM(entry->r_info);
    const auto symbol = ReadAt<Elf64_Sym>(file.BytesOf(".dynsym"), index * sizeof(Elf64_Sym));
    pointed[entry->r_offset] =
        index != 0 && symbol ? std::string(name_of(".dynstr", *symbol)) : names[entry->r_addend];
  }
  std::vector<std::string> symbols(count);
  for (int i = 0; i < count; ++i) symbols[i] = pointed[addresses[absl::StrCat(kPointerPrefix, i)]];
  return symbols;
}

absl::StatusOr<TypedBinary> RunHipcc(const std::string& program, const v1::ProgramSource& source,
                                     std::string_view target) {
  ASSIGN_OR_RETURN(const CommandOptions options, CommandOptions::Check(source, HipccRules()));
  // hiprtc needs no such line, and a source that has worked there should work here.
  const std::string directives = "#include <hip/hip_runtime.h>\n" + options.directives;
  ASSIGN_OR_RETURN(ToolkitRun run, ToolkitRun::Start(source, directives, ".hip"));
  // With an architecture, hipcc does not look for GPUs.
  std::vector<std::string> argv = {program,
                                   absl::StrCat("--offload-arch=", target),
                                   "-c",
                                   "-O3",
                                   "-std=c++17",
                                   "--cuda-device-only",
                                   "--no-gpu-bundle-output"};
  for (const auto& more : {run.PreprocessorOptions(), options.arguments})
    argv.insert(argv.end(), more.begin(), more.end());
  argv.insert(argv.end(), {run.input(), "-o", run.PathOf(".hsaco")});
  RETURN_IF_ERROR(run.Run(argv, {"HIP_PLATFORM=amd"}));
  TypedBinary typed{{.log = run.log()}};
  ASSIGN_OR_RETURN(typed.file_stamps, run.FileStamps());
  ASSIGN_OR_RETURN(typed.binary.code, ReadFile(run.PathOf(".hsaco")));
  ASSIGN_OR_RETURN(const ElfFile file, ElfFile::Read(typed.binary.code));
  typed.binary.symbols = PointedSymbols(file, source.instantiations_size());
  // What is wrong with it is reported when it is loaded.
  if (const auto object = CodeObject::Read(typed.binary.code, target); object.ok()) {
    for (const v1::Kernel& kernel : object->program.kernels()) typed.types[kernel.name()];
  }
  return typed;
}

}  // namespace

absl::StatusOr<TypedBinary> CompileWithHipcc(const std::string& program,
                                             const v1::ProgramSource& source,
                                             std::string_view target) {
  const auto compile = [&](const v1::ProgramSource& asked) {
    return RunHipcc(program, asked, target);
  };
  const auto mangle = [&](const v1::ProgramSource& asked) -> absl::StatusOr<Binary> {
    ASSIGN_OR_RETURN(TypedBinary typed, compile(asked));
    return std::move(typed.binary);
  };
  return CompileWithTypes({"template <class> __device__ char acceld_answer;", compile, mangle},
                          source);
}

}  // namespace acceld::backend::rocm
