#include "backends/cuda/compilers/substitutes.h"

#include <algorithm>
#include <filesystem>
#include <numbers>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"

namespace acceld::backend::cuda {
namespace {

// NVRTC has only overloads for float and double, so a call with an integer or with one of each is
// ambiguous. The standard computes those in double.
std::string MathPromotions() {
  std::string text = R"(
namespace __standard {
template <class> struct number {};
template <class __T> struct integer { typedef double promoted; typedef double real; };
template <> struct number<float> { typedef double real; };
template <> struct number<double> { typedef double real; };
)";
  for (const char* type :
       {"bool", "char", "signed char", "unsigned char", "short", "unsigned short", "int",
        "unsigned", "long", "unsigned long", "long long", "unsigned long long"}) {
    absl::SubstituteAndAppend(&text, "template <> struct number<$0> : integer<$0> {};\n", type);
  }
  text += "}\n";
  for (const std::string_view name : absl::StrSplit(kUnaryMathFunctions, ' ')) {
    absl::SubstituteAndAppend(&text,
                              "template <class __T> __device__ typename __standard::number<__T>::"
                              "promoted $0(__T __x) { return $0(double(__x)); }\n",
                              name);
  }
  for (const std::string_view name : absl::StrSplit(kBinaryMathFunctions, ' ')) {
    absl::SubstituteAndAppend(&text,
                              "template <class __T, class __U, class = typename "
                              "__standard::number<__U>::real> __device__ "
                              "typename __standard::number<__T>::real $0(__T __x, __U __y) { "
                              "return $0(double(__x), double(__y)); }\n",
                              name);
  }
  // NVRTC's pow(float, int) is a float, and nvcc's a double. No overload could take its place.
  text += R"(#ifdef __STANDARD_POW
__device__ inline float __standard_pow(float __x, float __y) { return pow(__x, __y); }
template <class __T, class __U, class = typename __standard::number<__U>::real>
__device__ typename __standard::number<__T>::real __standard_pow(__T __x, __U __y) {
  return pow(double(__x), double(__y));
}
namespace std { using ::__standard_pow; }
#define pow(...) __standard_pow(__VA_ARGS__)
#endif
)";
  return absl::StrCat("#ifndef __STANDARD_PROMOTIONS\n#define __STANDARD_PROMOTIONS\n", text,
                      "#endif\n");
}

std::string MathConstants() {
  namespace numbers = std::numbers;
  std::string text = R"(#pragma once
#define CUDART_INF_F __int_as_float(0x7f800000)
#define CUDART_NAN_F __int_as_float(0x7fffffff)
#define CUDART_MAX_NORMAL_F __int_as_float(0x7f7fffff)
#define CUDART_INF __longlong_as_double(0x7ff0000000000000ULL)
#define CUDART_NAN __longlong_as_double(0xfff8000000000000ULL)
)";
  for (const auto& [name, value] : {std::pair("ZERO", 0.0),
                                    {"ONE", 1.0},
                                    {"THIRD", 1.0 / 3},
                                    {"PI", numbers::pi},
                                    {"PIO2", numbers::pi / 2},
                                    {"PIO4", numbers::pi / 4},
                                    {"2_OVER_PI", 2 * numbers::inv_pi},
                                    {"SQRT_TWO", numbers::sqrt2},
                                    {"SQRT_HALF", numbers::sqrt2 / 2},
                                    {"L2E", numbers::log2e},
                                    {"LGE", numbers::log10e},
                                    {"LN2", numbers::ln2},
                                    {"LNT", numbers::ln10}}) {
    absl::StrAppendFormat(&text, "#define CUDART_%s %a\n#define CUDART_%s_F %af\n", name, value,
                          name, static_cast<float>(value));
  }
  return text;
}

// The parts of CUB that kernels use. The rest is host code.
std::string DeviceSideOfCub() {
  std::string text;
  for (const auto& [group, parts] :
       {std::pair("block",
                  "adjacent_difference discontinuity exchange histogram load merge_sort radix_rank "
                  "radix_sort reduce scan store"),
        {"warp", "exchange load merge_sort reduce scan store"},
        {"thread", "load operators reduce scan store"}}) {
    for (const std::string_view part : absl::StrSplit(parts, ' '))
      absl::SubstituteAndAppend(&text, "#include <cub/$0/$0_$1.cuh>\n", group, part);
  }
  return text;
}

// libcu++ is the standard library for device code.
void AddLibcudacxx(const auto& has, Headers& headers) {
  // It comes first, because it would define its macros again.
  for (const std::string stem : {"limits", "stddef", "stdint"}) {
    if (!has("cuda/std/c" + stem)) continue;
    for (const std::string& name : {stem + ".h", "c" + stem})
      headers[name].insert(0, absl::StrCat("#include <cuda/std/c", stem, ">\n"));
  }
  for (const char* name :
       {"algorithm", "array", "bit", "concepts", "functional", "iterator", "limits", "numbers",
        "numeric", "optional", "ratio", "span", "tuple", "type_traits", "utility", "variant"}) {
    // In CUDA 12.9 and 13.0, <algorithm> has only the second name.
    for (const std::string& file :
         {absl::StrCat("cuda/std/", name), absl::StrCat("cuda/std/__", name, "_")}) {
      if (!has(file)) continue;
      // It takes a second to parse, and many sources include headers that they do not use.
      headers[name] = absl::StrCat("#ifndef __STANDARD_UNUSED\n#include <", file,
                                   ">\nnamespace std { using namespace ::cuda::std; }\n#endif\n");
      break;
    }
  }
}

}  // namespace

Headers NvrtcHeaders(const std::vector<std::string>& include_folders) {
  const auto has = [&](const std::string& name) {
    return std::ranges::any_of(include_folders, [&](const std::filesystem::path& folder) {
      std::error_code ignored;
      return std::filesystem::is_regular_file(folder / name, ignored);
    });
  };
  Headers headers = StandardHeaders();
  for (const char* name : {"math.h", "cmath"}) headers[name].insert(0, MathPromotions());
  AddLibcudacxx(has, headers);
  if (has("cub/cub.cuh")) headers["cub/cub.cuh"] = DeviceSideOfCub();
  // NVRTC has this header built in, but without the newest types, which cuBLAS's header mentions.
  headers["library_types.h"] = R"(#pragma once
#define cudaEmulationStrategy int
#define cudaEmulationMantissaControl int
#define cudaEmulationSpecialValuesSupport int
)";
  // NVIDIA's licence keeps these out of our packages. NVRTC has most of them built in.
  Headers toolkit = {{"math_constants.h", MathConstants()}};
  toolkit["cublas_v2.h"] = toolkit["cublasLt.h"] =
      "#include <cstdint>\n#include <cuComplex.h>\n#include <cuda_bf16.h>\n";
  for (const char* name :
       {"builtin_types.h", "cuda_profiler_api.h", "cuda_runtime.h", "cuda_runtime_api.h",
        "device_atomic_functions.h", "device_functions.h", "device_launch_parameters.h",
        "driver_types.h", "math_functions.h", "vector_functions.h", "vector_types.h"}) {
    toolkit[name];
  }
  std::erase_if(toolkit, [&](const auto& header) { return has(header.first); });
  headers.merge(toolkit);
  return headers;
}

}  // namespace acceld::backend::cuda
