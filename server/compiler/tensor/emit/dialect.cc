#include "server/compiler/tensor/emit/dialect.h"

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/strings/substitute.h"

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
#define f64(x) ((double)(x))
#define i32(x) ((int)(x))
#define u32(x) ((unsigned)(x))
#define w64 u64
)";

constexpr std::string_view kCFamilyFunctions = R"(
#define is_nan(x) ((x) != (x))
#define is_nan_64(x) ((x) != (x))
#define join_words(low, high) ((u64)(high) << 32 | (u32)(low))
#define low_word(a) ((u32)(a))
#define high_word(a) ((u32)((a) >> 32))
#define equal_wide(a, b) ((a) == (b))
#define greater_wide(a, b) ((a) > (b))
#define greater_signed(a, b) ((i64)(a) > (i64)(b))
#define add_wide(a, b) ((a) + (b))
#define subtract_wide(a, b) ((a) - (b))
#define multiply_wide(a, b) ((a) * (b))
#define divide_wide(a, b) ((a) / (b))
#define left_by(a, n) ((a) << (n))
#define right_by(a, n) ((a) >> (n))
#define truncate_wide(x) ((u64)(x))
#define truncate_wide_64(x) ((u64)(x))
#define wide_to_real(a) ((float)(a))
#define wide_to_real_64(a) ((double)(a))
#define signed_to_real(a) ((float)(i64)(a))
#define signed_to_real_64(a) ((double)(i64)(a))
)";

constexpr std::string_view kExactDivision = R"(
#define quotient_of(a, b) ((a) / (b))
#define quotient_of_64(a, b) ((a) / (b))
)";

// glibc has vector forms of these, which -lm finds.
constexpr std::string_view kC = R"(
#ifdef __x86_64__
#define VECTOR __attribute__((simd("notinbranch")))
VECTOR float expf(float); VECTOR float logf(float); VECTOR float powf(float, float);
VECTOR float sinf(float); VECTOR float cosf(float);
#endif
typedef double f64; typedef long long i64; typedef unsigned long long u64;
typedef ptrdiff_t idx;
#define idx(x) ((ptrdiff_t)(x))
#undef bool
#define bool int
#undef true
#define true 1
#define workgroupBarrier()
)";

// The library's tanh and erf of an f32 become vector code, and glibc's do not.
constexpr std::string_view kCFunctions = R"(
#define inverseSqrt(x) (1.0f / __builtin_sqrtf(x))
#define float_bits(x) (((union { f32 f; u32 u; }){.f = (x)}).u)
#define bits_float(x) (((union { f32 f; u32 u; }){.u = (x)}).f)
#define float_bits_64(x) (((union { f64 f; u64 u; }){.f = (x)}).u)
#define bits_float_64(x) (((union { f64 f; u64 u; }){.u = (x)}).f)
#define pow_of_64(x, y) __builtin_pow(x, y)
#define tanh_of_64(x) __builtin_tanh(x)
#define erf_of_64(x) __builtin_erf(x)
)";

constexpr std::string_view kCudaFamily = R"(
typedef double f64; typedef long long i64; typedef unsigned long long u64;
typedef unsigned idx;
#define idx(x) ((unsigned)(x))
#define workgroupBarrier() __syncthreads()
)";

constexpr std::string_view kCudaFamilyFunctions = R"(
#define float_bits(x) __float_as_uint(x)
#define bits_float(x) __uint_as_float(x)
#define float_bits_64(x) ((u64)__double_as_longlong(x))
#define bits_float_64(x) __longlong_as_double(x)
)";

constexpr std::string_view kCudaFunctions = R"(
__device__ inline u32 half_bits(f32 x) { u16 h; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x)); return h; }
__device__ inline f32 half_value(u16 h) { f32 x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h)); return x; }
#define exchange(bits, gap) __shfl_xor_sync(~0u, bits, gap)
)";

constexpr std::string_view kOpenCl = R"(
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif
typedef long i64; typedef unsigned long u64;
typedef unsigned idx;
#define idx(x) ((unsigned)(x))
#define workgroupBarrier() barrier(CLK_LOCAL_MEM_FENCE)
)";

constexpr std::string_view kOpenClFunctions = R"(
#define float_bits(x) as_uint(x)
#define bits_float(x) as_float((uint)(x))
#define float_bits_64(x) as_ulong(x)
#define bits_float_64(x) as_double((ulong)(x))
)";

constexpr std::string_view kGlsl = R"(#version 450
#define f32 float
#define f64 double
#define i32 int
#define u32 uint
#define w64 uvec2
#define idx uint
#define inverseSqrt inversesqrt
#define float_bits floatBitsToUint
#define bits_float uintBitsToFloat
#define float_bits_64 unpackDouble2x32
#define bits_float_64 packDouble2x32
#define join_words uvec2
#define low_word(a) (a).x
#define high_word(a) (a).y
#define workgroupBarrier() memoryBarrierShared(); barrier()
uint hidden_zero;
)";

// `precise` does not cover conversions or NaN. No compiler knows that the first parameter is below
// 2^31.
constexpr std::string_view kGlslFunctions = R"(
f32 kept(f32 x) { return bits_float(float_bits(x) ^ hidden_zero); }
f64 kept_64(f64 x) { return bits_float_64(float_bits_64(x) ^ hidden_zero); }
)";

constexpr std::string_view kNarrowStorage = R"(
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_control_flow_attributes : require
#define u8 uint8_t
#define u16 uint16_t
)";

// These are SPIR-V's DenormPreserve, SignedZeroInfNanPreserve and RoundingModeRTE.
constexpr std::string_view kF16Controls = R"(
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_EXT_spirv_intrinsics : require
spirv_execution_mode(capabilities = [4464], 4459, 16);
spirv_execution_mode(capabilities = [4466], 4461, 16);
spirv_execution_mode(capabilities = [4467], 4462, 16);
)";

constexpr std::string_view kF16Functions = R"(
u32 half_bits(f32 x) { return packFloat2x16(f16vec2(x, 0.0)) ^ hidden_zero; }
f32 half_value(u32 h) { return f32(unpackFloat2x16(h).x); }
)";

constexpr std::string_view kWgsl = R"(
alias idx = u32;
alias w64 = vec2<u32>;
)";

// WGSL has no `precise` at all. SwiftShader rounds a large u32 twice on its way to an f32.
constexpr std::string_view kWgslFunctions = R"(
fn float_bits(x: f32) -> u32 { return bitcast<u32>(x); }
fn bits_float(x: u32) -> f32 { return bitcast<f32>(x); }
fn float_bits_64(x: f64) -> w64 { let a = bitcast<u64>(x); return w64(u32(a), u32(a >> 32u)); }
fn bits_float_64(a: w64) -> f64 { return bitcast<f64>((u64(a.y) << 32u) | u64(a.x)); }
fn join_words(low: u32, high: u32) -> w64 { return w64(low, high); }
fn low_word(a: w64) -> u32 { return a.x; }
fn high_word(a: w64) -> u32 { return a.y; }
fn word_to_real(a: u32) -> f32 { return f32(a >> 16u) * 65536.0 + f32(a & 65535u); }
fn kept(x: f32) -> f32 { return bits_float(float_bits(x) ^ (p[0][0] >> 31u)); }
fn kept_64(x: f64) -> f64 { return bitcast<f64>(bitcast<u64>(x) ^ u64(p[0][0] >> 31u)); }
)";

constexpr std::string_view kHlsl = R"(
#define matrix matrix_
#define f32 float
#define i32 int
#define u32 uint
#define w64 uint2
#define idx uint
#define inverseSqrt rsqrt
#define float_bits asuint
#define bits_float(x) asfloat(uint(x))
#define join_words uint2
#define low_word(a) (a).x
#define high_word(a) (a).y
#define atomicAnd InterlockedAnd
#define atomicOr InterlockedOr
#define workgroupBarrier GroupMemoryBarrierWithGroupSync
static uint hidden_zero;
)";

// vkd3d ignores `precise`. For each `?:` it also follows every path through the expressions before
// it, of which there are exponentially many, unless a branch ends them.
constexpr std::string_view kHlslFunctions = R"(
f32 kept(f32 x) { [branch] if (hidden_zero != 0u) x = 0; return bits_float(float_bits(x) ^ hidden_zero); }
)";

// The agent turns fast math off. Metal's names stay in their namespace, away from the library's.
constexpr std::string_view kMsl = R"(#include <metal_stdlib>
#pragma STDC FP_CONTRACT OFF
#define f32 float
#define i32 int
#define u32 uint
#define w64 uint2
#define idx uint
#define floor metal::floor
#define ceil metal::ceil
#define sqrt metal::sqrt
#define exp metal::exp
#define min metal::min
#define inverseSqrt metal::rsqrt
#define float_bits(x) as_type<uint>(float(x))
#define bits_float(x) as_type<float>(uint(x))
#define join_words uint2
#define low_word(a) (a).x
#define high_word(a) (a).y
#define atomically(f, word, x) metal::f((device metal::atomic_uint*)&(word), uint(x), metal::memory_order_relaxed)
#define atomicAnd(word, x) atomically(atomic_fetch_and_explicit, word, x)
#define atomicOr(word, x) atomically(atomic_fetch_or_explicit, word, x)
#define workgroupBarrier() metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup)
)";

// For a language with C's math functions: their names have `prefix`, and for an f32 `suffix`.
std::string MathFunctions(std::string_view prefix, std::string_view suffix,
                          std::initializer_list<std::string_view> further = {}) {
  std::string text(kCFamilyFunctions);
  const auto add = [&](std::string_view name, std::string_view parameters) {
    absl::SubstituteAndAppend(&text,
                              "#define $0_of($1) $2$0$3($1)\n#define $0_of_64($1) $2$0($1)\n", name,
                              parameters, prefix, suffix);
  };
  for (const char* name :
       {"floor", "ceil", "rint", "exp", "expm1", "log", "log1p", "sin", "cos", "tan"})
    add(name, "x");
  for (const std::string_view name : further) add(name, "x");
  for (const char* name : {"fmod", "atan2"}) add(name, "x, y");
  // A GPU's log2, log10 and pow of an f64 miss whole results, such as 3 to the power of 1.
  absl::SubstituteAndAppend(&text, "#define pow_of(x, y) $0pow$1(x, y)\n", prefix, suffix);
  return text;
}

// Without the second of its bounds, ptxas saves registers by issuing loads one after another.
Dialect CudaLike(v1::KernelFormat format, std::string_view own) {
  return {.format = format,
          .prelude = absl::StrCat(kSelect, kCFamily, kCudaFamily),
          .functions = absl::StrCat(MathFunctions("", "f", {"sqrt", "rsqrt", "tanh", "erf"}),
                                    kExactDivision, kCudaFamilyFunctions, own),
          .function_prefix = "__device__ inline ",
          .input = "const $1* __restrict__ b$0, ",
          .output = "$1* __restrict__ b$0, ",
          .kernel =
              "$6extern \"C\" __global__ void __launch_bounds__($2, $7) run($0$1) {\n"
              "__shared__ $5 scratch[$3];\n"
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
      CudaLike(v1::KERNEL_FORMAT_CUDA, kCudaFunctions),
      CudaLike(v1::KERNEL_FORMAT_HIP, ""),
      // Unless scratch is volatile, PoCL 7.1 repeats a load from it after the next barrier.
      {.format = v1::KERNEL_FORMAT_OPENCL,
       .prelude = absl::StrCat(kSelect, kCFamily, kOpenCl),
       .functions = absl::StrCat(MathFunctions("", "", {"rsqrt", "tanh", "erf"}), kOpenClFunctions),
       .function_prefix = "static inline ",
       .input = "global const $1* restrict b$0, ",
       .output = "global $1* restrict b$0, ",
       .kernel = "__attribute__((reqd_work_group_size($2, 1, 1))) kernel void run($0$1) {\n"
                 "volatile local $5 scratch[$3];\nconst u32 tid = get_local_id(0);\n"
                 "const u32 wg = get_group_id(1) * get_num_groups(0) + get_group_id(0);\n$4}\n"},
      // wgpu copies a buffer that one launch binds both ways, as it would the workspace.
      {.format = v1::KERNEL_FORMAT_WGSL,
       .prelude = std::string(kWgsl),
       .functions = std::string(kWgslFunctions),
       .table = "var $0 = array<u32, $1>($2);",
       .input = "@group(0) @binding($2) var<storage, read_write> b$0: array<$1>;\n",
       .output = "@group(0) @binding($2) var<storage, read_write> b$0: array<$1>;\n",
       .kernel = "$0@group(0) @binding(0) var<uniform> p: array<vec4<u32>, $1>;\n"
                 "var<workgroup> scratch: array<$5, $3>;\n@compute @workgroup_size($2) "
                 "fn run(@builtin(local_invocation_index) tid: u32, @builtin(workgroup_id) at: "
                 "vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>) {\n"
                 "var wg = at.y * grid.x + at.x;\n$4}\n",
       .is_shader = true},
      {.format = v1::KERNEL_FORMAT_GLSL,
       .prelude = absl::StrCat(kGlsl, kSelect),
       .functions = std::string(kGlslFunctions),
       .float_qualifier = "precise ",
       .input = "layout(binding = $2) readonly buffer B$0 { $1 b$0[]; };\n",
       .output = "layout(binding = $2) buffer B$0 { $1 b$0[]; };\n",
       .kernel =
           "$0layout($8) uniform P { uvec4 p[$1]; };\nshared $5 scratch[$3];\n"
           "$6layout(local_size_x = $2) in;\nvoid main() {\nu32 tid = gl_LocalInvocationIndex;\n"
           "hidden_zero = p[0][0] >> 31u;\n"
           "u32 wg = gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x;\n$4}\n",
       .is_shader = true},
      {.format = v1::KERNEL_FORMAT_HLSL,
       .prelude = absl::StrCat(kHlsl, kSelect),
       .functions = std::string(kHlslFunctions),
       .input = "StructuredBuffer<$1> b$0;\n",
       .output = "RWStructuredBuffer<$1> b$0;\n",
       .kernel =
           "$0cbuffer P { uint4 p[$1]; };\ngroupshared $5 scratch[$3];\n"
           "[numthreads($2, 1, 1)] void run(u32 tid : SV_GroupIndex, uint3 at : SV_GroupID) {\n"
           "hidden_zero = p[0][0] >> 31u;\nu32 wg = at.y * acceld_workgroups.x + at.x;\n$4}\n",
       .is_shader = true,
       .pushed_words = SIZE_MAX},
      {.format = v1::KERNEL_FORMAT_MSL,
       .prelude = absl::StrCat(kMsl, kSelect),
       .function_prefix = "static inline ",
       .input = "device const $1* b$0, ",
       .output = "device $1* b$0, ",
       .kernel =
           "kernel void run(constant uint4* p, $0uint tid [[thread_index_in_threadgroup]],\n"
           "uint3 at [[threadgroup_position_in_grid]], uint3 grid [[threadgroups_per_grid]]) {\n"
           "threadgroup $5 scratch[$3];\nu32 wg = at.y * grid.x + at.x;\n$4}\n",
       .is_shader = true},
      {.format = v1::KERNEL_FORMAT_C,
       .prelude = absl::StrCat(kSelect, kCFamily, kC),
       .functions = absl::StrCat(MathFunctions("__builtin_", "f", {"sqrt", "log2", "log10"}),
                                 kExactDivision, kCFunctions),
       // Otherwise GCC makes no vector code of a select.
       .option = "-fno-trapping-math",
       .function_prefix = "static inline __attribute__((always_inline)) ",
       .input = "const $1* restrict b$0, ",
       .output = "$1* restrict b$0, ",
       .kernel = "ACCELD_KERNEL void run(const acceld_group* group, $0$1) {\n$5 scratch[$3];\n"
                 "const u32 tid = 0, wg = group->id[1] * group->count[0] + group->id[0];\n$4}\n",
       .unroll_pragma = "#pragma omp simd",
       .unroll = 32,
       .row_unroll = 32,
       .has_workgroups = false},
  };
}

bool Has(const auto& list, auto item) { return std::ranges::count(list, item) > 0; }

// Uses what only some devices have.
void Specialise(const v1::Device& device, Dialect& dialect) {
  // The warpgroup's matrix instructions are in no later architecture.
  if (dialect.format == v1::KERNEL_FORMAT_CUDA && device.architecture() == "sm_90")
    dialect.option = "--gpu-architecture=sm_90a";
  if (Has(device.features(), v1::FEATURE_NARROW_STORAGE)) {
    dialect.prelude += kNarrowStorage;
    dialect.has_narrow_storage = true;
    // A software driver gains nothing, and takes longer to compile.
    if (device.type() != v1::DEVICE_TYPE_SOFTWARE) {
      dialect.unroll_pragma = "[[unroll]]";
      dialect.unroll = 4;
      dialect.row_unroll = 16;
    }
  }
  // Vulkan promises 128 bytes. They need no staging in the host's memory.
  if (dialect.format == v1::KERNEL_FORMAT_GLSL &&
      Has(device.kernel_formats(), v1::KERNEL_FORMAT_SPIRV))
    dialect.pushed_words = 32;
  if (Has(device.features(), v1::FEATURE_F16_CONTROLS)) {
    dialect.prelude += kF16Controls;
    dialect.functions += kF16Functions;
  }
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
  // vkd3d would try to unroll every loop, which can take it minutes.
  if (dialect.format == v1::KERNEL_FORMAT_HLSL && line.starts_with("for ("))
    return absl::StrCat("[loop] ", line);
  if (absl::ConsumePrefix(&line, "let ")) {
    const size_t end = line.find(" =");
    if (is_wgsl) return absl::StrCat("var ", NameFirst(line.substr(0, end)), line.substr(end));
    return absl::StrCat(line.starts_with('f') ? dialect.float_qualifier : "", line);
  }
  if (absl::ConsumePrefix(&line, "array ") && is_wgsl) {
    const std::vector<std::string_view> parts = absl::StrSplit(line, absl::ByAnyChar(" []"));
    return absl::StrCat("var ", parts[1], ": array<", parts[0], ", ", parts[2], ">;");
  }
  return std::string(line);
}

}  // namespace

bool HasDialect(const v1::Device& device) {
  return std::ranges::any_of(AllDialects(), [&](const Dialect& dialect) {
    return Has(device.kernel_formats(), dialect.format);
  });
}

std::unique_ptr<Dialect> DialectOf(const v1::Device& device) {
  for (Dialect& dialect : AllDialects()) {
    if (!Has(device.kernel_formats(), dialect.format)) continue;
    Specialise(device, dialect);
    dialect.library = Library(dialect);
    return std::make_unique<Dialect>(std::move(dialect));
  }
  return nullptr;
}

std::string Translate(const Dialect& dialect, std::string_view text) {
  std::string result;
  for (const std::string_view line : absl::StrSplit(text, '\n'))
    absl::StrAppend(&result, RenderLine(dialect, line), "\n");
  return result;
}

std::string Render(const Dialect& dialect, std::string_view kernel) {
  return absl::StrCat(dialect.prelude, dialect.library.DefinitionsFor(kernel),
                      Translate(dialect, kernel));
}

}  // namespace acceld::compile::tensor
