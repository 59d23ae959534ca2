#include "backends/cpu/entry_points.h"

#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "backends/cpu/abi_text.h"
#include "backends/cpu/signatures.h"
#include "base/status_macros.h"

namespace acceld::backend::cpu {
namespace {

// $0 is the kernel's number, and $1 its name. The declaration makes an inline function a real one.
constexpr std::string_view kEntryPoint = R"(
extern __typeof__($1) $1;
struct acceld_arguments_$0 { $2 char acceld_last; };
static void acceld_run_$0(const acceld_group* acceld_place, const void* acceld_bytes) {
  struct acceld_arguments_$0 acceld_all;
  __builtin_memcpy((void*)&acceld_all, acceld_bytes,
                   offsetof(struct acceld_arguments_$0, acceld_last));
  $1(acceld_place$3);
}
$4
static const acceld_parameter acceld_parameters_$0[] = {$5 {0, 0, 0, 0, 0, 0}};
)";

constexpr std::string_view kTableRow = R"(
{"$1", acceld_run_$0, acceld_parameters_$0, offsetof(struct acceld_arguments_$0, acceld_last)},)";

std::string EntryPoint(size_t number, const Signature& signature) {
  std::string code;
  std::string members;
  std::string arguments;
  std::string subjects;
  std::string table;
  // The words have been through the preprocessor, but a later line may have made one a macro.
  for (const std::string_view word : signature.words) absl::StrAppend(&code, "#undef ", word, "\n");
  for (const auto& [name, before, after] : signature.parameters) {
    const std::string id = absl::StrCat(number, "_", name);
    absl::StrAppend(&code, "typedef ", before, " acceld_declared_", id, after, ";\n");
    absl::StrAppend(&members, "ACCELD_PASSED(acceld_declared_", id, ") ", name, "; ");
    absl::StrAppend(&arguments, ", acceld_all.", name);
    absl::SubstituteAndAppend(
        &subjects,
        "typedef ACCELD_SUBJECT(ACCELD_MEMBER(acceld_arguments_$0, $1)) acceld_subject_$2; ",
        number, name, id);
    absl::SubstituteAndAppend(
        &table, "ACCELD_PARAMETER(acceld_arguments_$0, $1, acceld_subject_$2)", number, name, id);
  }
  absl::SubstituteAndAppend(&code, kEntryPoint, number, signature.name, members, arguments,
                            subjects, table);
  return code;
}

}  // namespace

absl::StatusOr<EntryPoints> GenerateEntryPoints(std::string_view preprocessed) {
  ASSIGN_OR_RETURN(const std::vector<Signature> signatures, FindSignatures(preprocessed));
  if (signatures.empty())
    return absl::InvalidArgumentError("error: no function is marked ACCELD_KERNEL");
  EntryPoints result{absl::StrCat("\n#line 1 \"<acceld entry points>\"\n", kParameterTypesText)};
  std::string table;
  for (size_t number = 0; const Signature& signature : signatures) {
    result.code += EntryPoint(number, signature);
    table += absl::Substitute(kTableRow, number++, signature.name);
    if (signature.has_linkage) result.marker = "";
  }
  absl::StrAppend(&result.code, "const acceld_kernel acceld_kernels[] = {", table,
                  " {0, 0, 0, 0}};\n");
  return result;
}

}  // namespace acceld::backend::cpu
