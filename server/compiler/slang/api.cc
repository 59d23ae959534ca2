#include "server/compiler/slang/api.h"

#include "absl/base/no_destructor.h"
#include "absl/status/status.h"
#include "backends/runtime_library.h"
#include "base/status_macros.h"

namespace acceld::compile::slang {
namespace {

absl::StatusOr<Api> LoadApi() {
  // Only this version: the code that it writes is edited by its exact words.
  ASSIGN_OR_RETURN(const DynamicLibrary library,
                   backend::OpenRuntime({"libslang-compiler.so.0.2026.12"},
                                        "Slang needs that library, which acceld's install has"));
  Api api;
  absl::Status bound;
  ACCELD_SLANG_FUNCTIONS(ACCELD_BIND)
  RETURN_IF_ERROR(bound);
  return api;
}

}  // namespace

absl::StatusOr<const Api*> Api::Get() {
  static const absl::NoDestructor<absl::StatusOr<Api>> api(LoadApi());
  RETURN_IF_ERROR(api->status());
  return &**api;
}

}  // namespace acceld::compile::slang
