#include "server/compiler/slang/compiler.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <iterator>
#include <memory>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "backends/kernel_support.h"
#include "backends/shaders/module.h"
#include "backends/toolchain/header_folder.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/compiler/slang/adapt.h"
#include "server/compiler/slang/api.h"
#include "server/compiler/slang/hlsl_input.h"
#include "server/compiler/slang/layout.h"

namespace acceld::compile::slang {
namespace {

constexpr size_t kMaxTranslationLogBytes = 64 * kKiB;
constexpr size_t kMaxTranslationBytes = 3 * kMiB;

struct Release {
  void operator()(ISlangUnknown* object) const { object->release(); }
};

absl::StatusOr<const char*> TargetOption(v1::KernelFormat target) {
  constexpr auto kNames = std::to_array<std::pair<v1::KernelFormat, const char*>>({
      {v1::KERNEL_FORMAT_CUDA, "cuda"},
      {v1::KERNEL_FORMAT_SPIRV, "spirv"},
      {v1::KERNEL_FORMAT_WGSL, "wgsl"},
      {v1::KERNEL_FORMAT_GLSL, "glsl"},
      {v1::KERNEL_FORMAT_CPP, "cpp"},
      {v1::KERNEL_FORMAT_MSL, "metal"},
      {v1::KERNEL_FORMAT_HLSL, "hlsl"},
  });
  const auto* found = std::ranges::find(kNames, target, [](const auto& row) { return row.first; });
  if (found != kNames.end()) return found->second;
  return InvalidArgument("the target is ", NameOf(target),
                         "; Slang's are cuda, spirv, wgsl, glsl, cpp, msl and hlsl");
}

// Slang names the kind of an error, and only on later lines its place and its cause. This puts
// those of the first error on one line before the log.
std::string WithSummary(const std::string& log) {
  std::string_view place;
  bool has_begun = false;
  for (const std::string_view line : absl::StrSplit(log, '\n')) {
    has_begun |= line.starts_with("error[") || line.starts_with("fatal error[");
    if (!has_begun) continue;
    if (const size_t arrow = line.find("--> "); arrow != line.npos) place = line.substr(arrow + 4);
    const size_t mark = line.find("^ ");
    if (!place.empty() && mark != line.npos && line.find_first_not_of(" |^") >= mark)
      return absl::StrCat(place, ": error: ", line.substr(mark + 2), "\n", log);
  }
  return log;
}

// One run of the compiler.
class Run {
 public:
  // With no `kernel`, for all that the source marks.
  static absl::StatusOr<Run> Start(const v1::ProgramSource& source, v1::KernelFormat target,
                                   const std::string& kernel) {
    if (source.format() != v1::KERNEL_FORMAT_HLSL)
      return StartIn(SLANG_SOURCE_LANGUAGE_SLANG, source, target, kernel);
    // Up to HLSL 2018, a loop's variable outlives the loop. Slang has that rule in this language,
    // but then takes no second variable of that name.
    const v1::ProgramSource respelled = FromHlsl(source);
    auto scoped = StartIn(SLANG_SOURCE_LANGUAGE_SLANG, respelled, target, kernel);
    if (scoped.ok()) return scoped;
    auto older = StartIn(SLANG_SOURCE_LANGUAGE_HLSL, respelled, target, kernel);
    return older.ok() ? std::move(older) : std::move(scoped);
  }

  static absl::StatusOr<Run> StartIn(SlangSourceLanguage language, const v1::ProgramSource& source,
                                     v1::KernelFormat target, const std::string& kernel) {
    Run run;
    ASSIGN_OR_RETURN(run.api_, Api::Get());
    // It takes a third of a second to make, and is kept.
    static ::slang::IGlobalSession* session = nullptr;
    if (session == nullptr &&
        SLANG_FAILED(run.api_->slang_createGlobalSession(SLANG_API_VERSION, &session))) {
      return Internal("Slang does not start");
    }
    run.request_.reset(run.api_->spCreateCompileRequest(session));
    ASSIGN_OR_RETURN(const auto headers, backend::HeaderFolder::Create(source));
    RETURN_IF_ERROR(run.SetOptions(source, target, headers));
    ::slang::ICompileRequest& request = *run.request_;
    const bool is_hlsl = source.format() == v1::KERNEL_FORMAT_HLSL;
    const int unit = request.addTranslationUnit(language, "program");
    const std::string_view text = source.code();
    request.addTranslationUnitSourceStringSpan(unit, headers.SourcePath().c_str(), text.begin(),
                                               text.end());
    if (!kernel.empty()) request.addEntryPoint(unit, kernel.c_str(), SLANG_STAGE_COMPUTE);
    const SlangResult result = request.compile();
    run.log_ = headers.Tidy(request.getDiagnosticOutput());
    if (SLANG_FAILED(result)) return CompileFailed(source.name(), WithSummary(run.log_));
    if (run.Kernels().empty()) {
      return InvalidArgument(source.name(), " has no kernels; mark each with ",
                             is_hlsl ? "[numthreads(x, y, z)]" : "[shader(\"compute\")]");
    }
    return run;
  }

  const std::string& log() const { return log_; }

  std::vector<std::string> Kernels() const {
    std::vector<std::string> names;
    for (SlangUInt i = 0; i < EntryCount(); ++i) {
      if (api_->spReflectionEntryPoint_getStage(Entry(i)) == SLANG_STAGE_COMPUTE)
        names.emplace_back(api_->spReflectionEntryPoint_getName(Entry(i)));
    }
    return names;
  }
  SlangUInt EntryCount() const {
    return api_->spReflection_getEntryPointCount(request_->getReflection());
  }

  // Of its first entry point.
  absl::StatusOr<Kernel> Layout(v1::KernelFormat target,
                                const std::set<std::string>& left_out) const {
    return LayOut(*api_, request_->getReflection(), Entry(0), target, left_out);
  }

  bool HasOpaqueGlobals() const { return !OpaqueGlobals(*api_, request_->getReflection()).empty(); }

  // Of a run for SPIR-V, whose code has only the globals that are used.
  absl::StatusOr<std::set<std::string>> UnusedOpaqueGlobals() const {
    constexpr auto kCategory = SLANG_PARAMETER_CATEGORY_DESCRIPTOR_TABLE_SLOT;
    ASSIGN_OR_RETURN(const std::string code, Code());
    ASSIGN_OR_RETURN(const auto used, backend::shaders::DeclaredBindings(code));
    std::set<std::string> unused;
    for (const auto& [name, global] : OpaqueGlobals(*api_, request_->getReflection())) {
      if (!used.contains({api_->spReflectionVariableLayout_GetSpace(global, kCategory),
                          api_->spReflectionVariableLayout_GetOffset(global, kCategory)})) {
        unused.insert(name);
      }
    }
    return unused;
  }

  absl::StatusOr<std::string> Code() const {
    ISlangBlob* blob = nullptr;
    if (SLANG_FAILED(request_->getTargetCodeBlob(0, &blob)) || blob == nullptr)
      return InvalidArgument("Slang made no code; an option may have told it not to");
    const std::unique_ptr<ISlangBlob, Release> owned(blob);
    return std::string(static_cast<const char*>(blob->getBufferPointer()), blob->getBufferSize());
  }

 private:
  SlangReflectionEntryPoint* Entry(SlangUInt index) const {
    return api_->spReflection_getEntryPointByIndex(request_->getReflection(), index);
  }

  absl::Status SetOptions(const v1::ProgramSource& source, v1::KernelFormat target,
                          const backend::HeaderFolder& headers) {
    if (!source.instantiations().empty())
      return InvalidArgument("slang has no templates to instantiate");
    ASSIGN_OR_RETURN(const char* name, TargetOption(target));
    // Drivers optimise. Slang's warnings 31106 and 31107
    // are about every entry point that takes both buffers and values, and 40100 about any `main`.
    std::vector<std::string> options = {"-target",
                                        name,
                                        "-O0",
                                        "-whole-program",
                                        "-fvk-use-entrypoint-name",
                                        "-default-image-format-unknown",
                                        "-warnings-disable",
                                        "31106,31107,40100"};
    std::ranges::copy(headers.Options(), std::back_inserter(options));
    options.insert(options.end(), source.options().begin(), source.options().end());
    std::vector<const char*> argv(options.size());
    std::ranges::transform(options, argv.begin(), &std::string::c_str);
    if (SLANG_FAILED(
            request_->processCommandLineArguments(argv.data(), static_cast<int>(argv.size())))) {
      return CompileFailed(
          source.name(), absl::StrCat("error: bad options: ", absl::StrJoin(source.options(), " "),
                                      "\n", request_->getDiagnosticOutput()));
    }
    for (const auto& [macro, value] : source.defines())
      request_->addPreprocessorDefine(macro.c_str(), value.c_str());
    return absl::OkStatus();
  }

  const Api* api_ = nullptr;
  std::unique_ptr<::slang::ICompileRequest, Release> request_;
  std::string log_;
};

absl::StatusOr<Kernel> Finish(const Run& run, const v1::ProgramSource& source,
                              v1::KernelFormat target, const std::set<std::string>& left_out) {
  auto kernel = run.Layout(target, left_out);
  RETURN_IF_ERROR(WithContext(kernel.status(), source.name()));
  ASSIGN_OR_RETURN(*kernel->mutable_code(), run.Code());
  RETURN_IF_ERROR(Adapt(target, *kernel));
  return kernel;
}

// One of several entry points, which takes only those textures and samplers that it uses.
absl::StatusOr<Kernel> CompileAlone(const v1::ProgramSource& source, v1::KernelFormat target,
                                    const std::string& name) {
  ASSIGN_OR_RETURN(const Run run, Run::Start(source, target, name));
  std::set<std::string> unused;
  if (run.HasOpaqueGlobals()) {
    const auto for_spirv = Run::Start(source, v1::KERNEL_FORMAT_SPIRV, name);
    if (for_spirv.ok()) {
      ASSIGN_OR_RETURN(unused, for_spirv->UnusedOpaqueGlobals());
    }
  }
  return Finish(run, source, target, unused);
}

}  // namespace

absl::StatusOr<std::string> CompilerIdentity() {
  ASSIGN_OR_RETURN(const Api* api, Api::Get());
  // The number changes with the meaning of module.proto.
  return absl::StrCat("slang ", api->spGetBuildTagString(), " module 4");
}

absl::StatusOr<Module> CompileModule(const v1::ProgramSource& source, v1::KernelFormat target,
                                     std::string& log) {
  absl::StatusOr<Run> whole = Run::Start(source, target, "");
  if (!whole.ok() && target != v1::KERNEL_FORMAT_SPIRV) {
    // The target may refuse only some of the entry points.
    auto listed = Run::Start(source, v1::KERNEL_FORMAT_SPIRV, "");
    if (listed.ok() && listed->EntryCount() > 1) whole = std::move(listed);
  }
  RETURN_IF_ERROR(whole.status());
  log = whole->log();
  v1::Program names;
  for (const std::string& name : whole->Kernels()) names.add_kernels()->set_name(name);
  std::vector<Kernel> kernels(names.kernels_size());
  RETURN_IF_ERROR(backend::PrepareKernels(names, [&](int index, const v1::Kernel& named) {
    ASSIGN_OR_RETURN(kernels[index], whole->EntryCount() > 1
                                         ? CompileAlone(source, target, named.name())
                                         : Finish(*whole, source, target, {}));
    return absl::OkStatus();
  }));
  Module module;
  for (size_t index = 0; const v1::Kernel& named : names.kernels()) {
    Kernel& kernel = *module.add_kernels() = std::move(kernels[index++]);
    if (!named.unsupported().empty()) *kernel.mutable_layout() = named;
  }
  return module;
}

absl::StatusOr<v1::CompileResponse> Translate(const v1::CompileRequest& request) {
  const v1::ProgramSource& source = request.source();
  ASSIGN_OR_RETURN(const Run run, Run::Start(source, source.target(), request.kernel()));
  const std::vector<std::string> kernels = run.Kernels();
  if (source.target() == v1::KERNEL_FORMAT_GLSL && kernels.size() > 1)
    return InvalidArgument("GLSL holds one kernel; name one of ", absl::StrJoin(kernels, ", "));
  v1::CompileResponse response;
  response.set_log(Printable(run.log(), kMaxTranslationLogBytes));
  for (const std::string& name : kernels) response.add_kernels(PrintableLine(name, kKiB));
  ASSIGN_OR_RETURN(*response.mutable_code(), run.Code());
  if (response.ByteSizeLong() > kMaxTranslationBytes)
    return LimitExceeded("the code has more than ", FormatSize(kMaxTranslationBytes));
  return response;
}

}  // namespace acceld::compile::slang
