#include "backends/cpp_kernels/survey.h"

#include <algorithm>
#include <array>
#include <cstddef>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "backends/cpp_kernels/tokens.h"

namespace acceld::backend {
namespace {

// These differ wherever they stand, since a macro of the source may stand for one.
constexpr std::string_view kDifferingMacros =
    "__CUDACC_RTC__ __HIPCC_RTC__ __NVCC__ __GNUC__ __GLIBCXX__ __linux__ __unix__ __x86_64__ "
    "__aarch64__ __has_include";
// The host's C library has these, and the substitutes for its headers do not.
constexpr std::string_view kHostMacros =
    "linux unix EOF BUFSIZ PATH_MAX NAME_MAX LINE_MAX SSIZE_MAX BYTE_ORDER LITTLE_ENDIAN "
    "BIG_ENDIAN CLOCKS_PER_SEC MAXFLOAT errno stdin stdout stderr alloca";
// Both kinds of compiler define these alike, or neither does.
constexpr std::string_view kCommonMacros =
    "__cplusplus __CUDACC__ __CUDA_ARCH__ __CUDA_ARCH_LIST__ __CUDA_ARCH_FEAT_SM90_ALL "
    "__CUDA_ARCH_FEAT_SM100_ALL __CUDA_ARCH_SPECIFIC__ __CUDACC_VER_MAJOR__ __CUDACC_VER_MINOR__ "
    "__CUDACC_DEBUG__ CUDART_VERSION __HIP__ __HIPCC__ __HIP_DEVICE_COMPILE__ __HIP_PLATFORM_AMD__ "
    "__AMDGCN_WAVEFRONT_SIZE __LP64__ _WIN32 _WIN64 _MSC_VER __APPLE__ __INTELLISENSE__ _DEBUG";

auto Listed(std::string_view list) { return absl::StrSplit(list, ' '); }

bool IsListed(std::string_view name, std::string_view list) {
  const auto names = Listed(list);
  return std::find(names.begin(), names.end(), name) != names.end();
}

// Whether a compiler, a toolkit or the host's headers may define it.
bool IsReserved(std::string_view macro) {
  return std::ranges::any_of(std::array{"_", "CUDA", "CU_", "cuda", "HIP_", "FP_", "M_"},
                             [&](const char* prefix) { return macro.starts_with(prefix); }) &&
         !macro.starts_with("__gfx");
}

class Surveyor {
 public:
  explicit Surveyor(Survey& survey) : survey_(survey) {}

  void Scan(std::string_view text) {
    for (std::string_view token; !(token = NextToken(text)).empty();) {
      if (token.starts_with('#')) {
        ScanDirective(token.substr(1));
      } else {
        Add(token);
      }
    }
  }

 private:
  void ScanDirective(std::string_view text) {
    const std::string_view kind = NextToken(text, Directives::kSplit);
    survey_.has_includes |= kind.starts_with("include");
    if (kind.starts_with("include") || kind == "error" || kind == "warning") return;
    const bool is_condition = kind.starts_with("if") || kind.starts_with("elif");
    if (kind == "define") survey_.defined.insert(NextToken(text, Directives::kSplit));
    for (std::string_view token; !(token = NextToken(text, Directives::kSplit)).empty();) {
      if (is_condition) survey_.tested.insert(token);
      Add(token);
    }
  }

  // Whether the latest tokens are these.
  template <typename... Tokens>
  bool Saw(Tokens... tokens) const {
    const std::array<std::string_view, sizeof...(Tokens)> wanted = {tokens...};
    return std::equal(wanted.rbegin(), wanted.rend(), latest_.rbegin());
  }

  void Add(std::string_view token) {
    if (IsInWord(token[0])) survey_.words.insert(token);
    if (Saw("std", ":", ":") && latest_[0] != "cuda" &&
        !IsListed(token, "move forward initializer_list"))
      survey_.standard_names.insert(token);
    // A `long` that is not half of a `long long`.
    survey_.compares_types |= Saw("long") && !Saw("long", "long") && token != "long";
    std::shift_left(latest_.begin(), latest_.end(), 1);
    latest_.back() = token;
    if (Saw("using", "namespace", "std")) survey_.standard_names.insert("*");
    defines_pow_ |= Saw("void", "pow");
    survey_.calls_pow = (survey_.calls_pow || Saw("pow", "(")) && !defines_pow_;
    survey_.has_host_code |= Saw("<", "<", "<") || Saw("main", "(");
    survey_.compares_types |= Saw("template", "<", ">") || token.starts_with("is_same");
  }

  Survey& survey_;
  bool defines_pow_ = false;
  // As many as `cuda::std::` has.
  std::array<std::string_view, 6> latest_;
};

}  // namespace

Survey Survey::Of(const v1::ProgramSource& source) {
  Survey survey;
  Surveyor surveyor(survey);
  surveyor.Scan(source.code());
  for (const auto& [name, text] : source.headers()) surveyor.Scan(text);
  for (const auto& [name, value] : source.defines()) {
    survey.defined.insert(name);
    surveyor.Scan(value);
  }
  for (const std::string& name : source.instantiations()) surveyor.Scan(name);
  return survey;
}

std::string_view DifferingMacro(const Survey& survey) {
  for (const std::string_view macro : Listed(kDifferingMacros)) {
    if (survey.words.contains(macro)) return macro;
  }
  for (const std::string_view macro : Listed(kHostMacros)) {
    if (survey.tested.contains(macro)) return macro;
  }
  // The least, because the set has no order.
  std::string_view least;
  for (const std::string_view macro : survey.tested) {
    // One that the source defines is its own, such as a header's guard.
    if (!IsReserved(macro) || survey.defined.contains(macro) || IsListed(macro, kCommonMacros))
      continue;
    if (least.empty() || macro < least) least = macro;
  }
  return least;
}

std::string HowCompilersDiffer(const Survey& survey) {
  if (const std::string_view macro = DifferingMacro(survey); !macro.empty())
    return absl::StrCat("it tests ", macro);
  if (survey.has_host_code) return "it has host code";
  const auto is_plain_type = [](std::string_view name) {
    return name == "size_t" || name == "ptrdiff_t" ||
           ((name.starts_with("int") || name.starts_with("uint")) && name.ends_with("_t"));
  };
  if (!std::ranges::all_of(survey.standard_names, is_plain_type))
    return "it uses the standard library";
  // The host's are made of `long`, and those of run-time compilers of `long long`.
  for (const std::string_view type : Listed("int64_t uint64_t intptr_t uintptr_t")) {
    if (survey.compares_types && survey.words.contains(type))
      return absl::StrCat("it may depend on the type of ", type);
  }
  for (const std::string_view type :
       Listed("int_fast16_t uint_fast16_t int_fast32_t uint_fast32_t")) {
    if (survey.words.contains(type)) return absl::StrCat("it depends on the size of ", type);
  }
  return "";
}

}  // namespace acceld::backend
