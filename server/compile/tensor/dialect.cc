#include "server/compile/tensor/dialect.h"

#include "absl/base/no_destructor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "server/compile/tensor/library_text.h"

namespace acceld::compile::tensor {
namespace {

constexpr std::string_view kSelect = R"(
#undef select
#define select(no, yes, which) ((which) ? (yes) : (no))
)";

constexpr std::string_view kCFamily = R"(
typedef float f32; typedef int i32; typedef unsigned u32;
typedef unsigned short u16; typedef unsigned char u8;
#define f32(x) ((float)(x))
#define i32(x) ((int)(x))
#define u32(x) ((unsigned)(x))
#define is_nan(x) ((x) != (x))
#define exp_of(x) exp(x)
#define log_of(x) log(x)
#define power_of(x, y) pow(x, y)
)";

// glibc has vector forms of these, which -lm finds.
constexpr std::string_view kC = R"(
#ifdef __x86_64__
#define VECTOR __attribute__((simd("notinbranch")))
VECTOR float expf(float); VECTOR float logf(float); VECTOR float powf(float, float);
VECTOR float sinf(float); VECTOR float cosf(float);
#endif
typedef ptrdiff_t idx;
#define idx(x) ((ptrdiff_t)(x))
#undef bool
#define bool int
#define exp __builtin_expf
#define log __builtin_logf
#define pow __builtin_powf
#define sin __builtin_sinf
#define cos __builtin_cosf
#define sqrt __builtin_sqrtf
#define floor __builtin_floorf
#define ceil __builtin_ceilf
#define inverseSqrt(x) (1.0f / sqrt(x))
#define float_bits(x) (((union { f32 f; u32 u; }){.f = (x)}).u)
#define bits_float(x) (((union { f32 f; u32 u; }){.u = (x)}).f)
#define workgroupBarrier()
)";

constexpr std::string_view kCudaFamily = R"(
typedef unsigned idx;
#define idx(x) ((unsigned)(x))
#define exp expf
#define log logf
#define pow powf
#define sin sinf
#define cos cosf
#define sqrt sqrtf
#define floor floorf
#define ceil ceilf
#define inverseSqrt rsqrtf
#define float_bits(x) __float_as_uint(x)
#define bits_float(x) __uint_as_float(x)
#define tanh_of(x) tanhf(x)
#define erf_of(x) erff(x)
#define workgroupBarrier() __syncthreads()
)";

constexpr std::string_view kCuda = R"(
__device__ inline u32 narrow(f32 x) { u16 h; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x)); return h; }
__device__ inline f32 widen(u16 h) { f32 x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h)); return x; }
#define half_bits(x) narrow(x)
#define half_value(h) widen(h)
#define exchange(bits, gap) __shfl_xor_sync(~0u, bits, gap)
)";

constexpr std::string_view kOpenCl = R"(
typedef unsigned idx;
#define idx(x) ((unsigned)(x))
#define inverseSqrt rsqrt
#define float_bits(x) as_uint(x)
#define bits_float(x) as_float((uint)(x))
#define workgroupBarrier() barrier(CLK_LOCAL_MEM_FENCE)
)";

constexpr std::string_view kGlsl = R"(#version 450
#define f32 float
#define i32 int
#define u32 uint
#define idx uint
#define inverseSqrt inversesqrt
#define float_bits floatBitsToUint
#define bits_float uintBitsToFloat
#define workgroupBarrier() memoryBarrierShared(); barrier()
)";

constexpr std::string_view kWgsl = R"(
alias idx = u32;
fn float_bits(x: f32) -> u32 { return bitcast<u32>(x); }
fn bits_float(x: u32) -> f32 { return bitcast<f32>(x); }
)";

// Without the 1 in its bounds, ptxas saves registers by issuing loads one after another.
Dialect CudaLike(v1::KernelFormat format, std::string_view own) {
  return {.format = format,
          .prelude = absl::StrCat(kSelect, kCFamily, kCudaFamily, own),
          .function_prefix = "__device__ inline ",
          .input = "const $1* __restrict__ b$0, ",
          .output = "$1* __restrict__ b$0, ",
          .kernel =
              "extern \"C\" __global__ void __launch_bounds__($2, 1) run($0$1) {\n"
              "__shared__ u32 scratch[$3];\n"
              "const u32 tid = threadIdx.x, wg = blockIdx.y * gridDim.x + blockIdx.x;\n$4}\n",
          .unroll_pragma = "#pragma unroll",
          .unroll = 4,
          .row_unroll = 16,
          .has_warps = format == v1::KERNEL_FORMAT_CUDA,
          .any_block = true};
}

// In order of preference.
std::vector<Dialect> AllDialects() {
  return {
      CudaLike(v1::KERNEL_FORMAT_CUDA, kCuda),
      CudaLike(v1::KERNEL_FORMAT_HIP, ""),
      // Unless scratch is volatile, PoCL 7.1 repeats a load from it after the next barrier.
      {.format = v1::KERNEL_FORMAT_OPENCL,
       .prelude = absl::StrCat(kSelect, kCFamily, kOpenCl),
       .function_prefix = "static inline ",
       .input = "global const $1* restrict b$0, ",
       .output = "global $1* restrict b$0, ",
       .kernel = "__attribute__((reqd_work_group_size($2, 1, 1))) kernel void run($0$1) {\n"
                 "volatile local u32 scratch[$3];\nconst u32 tid = get_local_id(0);\n"
                 "const u32 wg = get_group_id(1) * get_num_groups(0) + get_group_id(0);\n$4}\n"},
      // wgpu copies a buffer that one launch binds both ways, as it would the workspace.
      {.format = v1::KERNEL_FORMAT_WGSL,
       .prelude = std::string(kWgsl),
       .input = "@group(0) @binding($2) var<storage, read_write> b$0: array<$1>;\n",
       .output = "@group(0) @binding($2) var<storage, read_write> b$0: array<$1>;\n",
       .kernel = "$0@group(0) @binding(0) var<uniform> p: array<vec4<u32>, $1>;\n"
                 "var<workgroup> scratch: array<u32, $3>;\n@compute @workgroup_size($2) "
                 "fn run(@builtin(local_invocation_index) tid: u32, @builtin(workgroup_id) at: "
                 "vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>) {\n"
                 "var wg = at.y * grid.x + at.x;\n$4}\n",
       .is_shader = true},
      {.format = v1::KERNEL_FORMAT_GLSL,
       .prelude = absl::StrCat(kGlsl, kSelect),
       .float_qualifier = "precise ",
       .input = "layout(binding = $2) readonly buffer B$0 { u32 b$0[]; };\n",
       .output = "layout(binding = $2) buffer B$0 { u32 b$0[]; };\n",
       .kernel =
           "$0layout(binding = 0) uniform P { uvec4 p[$1]; };\nshared u32 scratch[$3];\n"
           "layout(local_size_x = $2) in;\nvoid main() {\nu32 tid = gl_LocalInvocationIndex;\n"
           "u32 wg = gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x;\n$4}\n",
       .is_shader = true},
      {.format = v1::KERNEL_FORMAT_C,
       .prelude = absl::StrCat(kSelect, kCFamily, kC),
       // Otherwise GCC makes no vector code of a select.
       .option = "-fno-trapping-math",
       .function_prefix = "static inline __attribute__((always_inline)) ",
       .input = "const $1* restrict b$0, ",
       .output = "$1* restrict b$0, ",
       .kernel = "ACCELD_KERNEL void run(const acceld_group* group, $0$1) {\nu32 scratch[$3];\n"
                 "const u32 tid = 0, wg = group->id[1] * group->count[0] + group->id[0];\n$4}\n",
       .unroll_pragma = "#pragma omp simd",
       .unroll = 32,
       .row_unroll = 32,
       .has_workgroups = false},
  };
}

// "f32 x" becomes "x: f32".
std::string NameFirst(std::string_view declaration) {
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(absl::StripAsciiWhitespace(declaration), ' ');
  return absl::StrCat(parts.second, ": ", parts.first);
}

std::string RenderFunction(const Dialect& dialect, std::string_view head) {
  if (dialect.format != v1::KERNEL_FORMAT_WGSL) return absl::StrCat(dialect.function_prefix, head);
  const std::vector<std::string_view> parts = absl::StrSplit(head, absl::ByAnyChar("()"));
  std::vector<std::string> parameters;
  for (const std::string_view parameter : absl::StrSplit(parts[1], ','))
    parameters.push_back(NameFirst(parameter));
  const size_t space = parts[0].find(' ');
  return absl::StrCat("fn", parts[0].substr(space), "(", absl::StrJoin(parameters, ", "), ") -> ",
                      parts[0].substr(0, space), " {");
}

std::string RenderLine(const Dialect& dialect, std::string_view line) {
  const bool is_wgsl = dialect.format == v1::KERNEL_FORMAT_WGSL;
  if (absl::ConsumePrefix(&line, "fn ")) return RenderFunction(dialect, line);
  if (absl::ConsumePrefix(&line, "let ")) {
    const size_t end = line.find(" =");
    if (is_wgsl) return absl::StrCat("var ", NameFirst(line.substr(0, end)), line.substr(end));
    return absl::StrCat(line.starts_with("f32") ? dialect.float_qualifier : "", line);
  }
  if (absl::ConsumePrefix(&line, "array ") && is_wgsl) {
    const std::vector<std::string_view> parts = absl::StrSplit(line, absl::ByAnyChar(" []"));
    return absl::StrCat("var ", parts[1], ": array<", parts[0], ", ", parts[2], ">;");
  }
  return std::string(line);
}

}  // namespace

const Dialect* DialectOf(const v1::Device& device) {
  static const absl::NoDestructor<std::vector<Dialect>> all(AllDialects());
  for (const Dialect& dialect : *all) {
    if (std::ranges::count(device.kernel_formats(), dialect.format) > 0) return &dialect;
  }
  return nullptr;
}

std::string Render(const Dialect& dialect, std::string_view kernel) {
  // A function calls only those before it, so going backwards finds all that are needed.
  std::string needed(kernel);
  std::string_view library = kLibraryText;
  for (size_t start = 0; (start = library.rfind("fn ")) != std::string_view::npos;) {
    const std::string_view function = library.substr(start);
    const std::string_view head = function.substr(0, function.find('(') + 1);
    const std::string_view name = head.substr(head.rfind(' ') + 1);
    if (absl::StrContains(needed, name) &&
        !absl::StrContains(dialect.prelude, absl::StrCat("#define ", name)))
      needed.insert(0, function);
    library.remove_suffix(function.size());
  }
  std::string text = dialect.prelude;
  for (const std::string_view line : absl::StrSplit(needed, '\n'))
    absl::StrAppend(&text, RenderLine(dialect, absl::StripAsciiWhitespace(line)), "\n");
  return text;
}

}  // namespace acceld::compile::tensor
