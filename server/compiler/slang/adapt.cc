#include "server/compiler/slang/adapt.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "acceld/v1/image.pb.h"
#include "base/api/errors.h"
#include "server/compiler/slang/remainders.h"
#include "server/compiler/slang/surfaces.h"

namespace acceld::compile::slang {
namespace {

constexpr size_t kNowhere = std::string::npos;

// Statements that complete a copy of the data, which is called `data`.
std::string LinkBlocks(const Kernel& kernel, std::string_view data) {
  std::string statements;
  for (const auto [place, target] : std::map(kernel.pointers().begin(), kernel.pointers().end()))
    absl::SubstituteAndAppend(&statements, "*(char**)($0 + $1) = $0 + $2; ", data, place, target);
  return statements;
}

// For the functions that Slang puts before CUDA and C++.
void AdaptPrelude(std::string& code) {
  // Halves round to even, as on the other targets.
  absl::StrReplaceAll(
      {{"return ::roundf(f);", "return ::rintf(f);"}, {"return ::round(f);", "return ::rint(f);"}},
      &code);
  // It calls these, but lacks them.
  for (const char* type : {"I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64"})
    code.insert(0, absl::StrCat("#define ", type, "_sign(...) acceld_sign(__VA_ARGS__)\n"));
  code.insert(0, R"(template <typename T>
#ifdef __CUDACC__
__device__
#endif
inline int acceld_sign(T x) { return x > T(0) ? 1 : x == T(0) ? 0 : -1; }
)");
}

// Slang keeps the globals in one __constant__ variable, which launches on two queues would fight
// over. They come as a first parameter instead, and each workgroup keeps them in its own memory.
absl::Status AdaptCuda(const Kernel& kernel, std::string& code) {
  if (kernel.entry_offset() == 0) return absl::OkStatus();
  const size_t open = code.find('(', code.rfind("extern \"C\" __global__ void "));
  const size_t body = code.find("\n{", open);
  if (body == kNowhere) return Internal("Slang's CUDA has no kernel");
  const size_t size = kernel.entry_offset();
  code.insert(body + 2, absl::StrCat(" if ((threadIdx.x | threadIdx.y | threadIdx.z) == 0) { ",
                                     "memcpy(acceld_data, &acceld_given, ", size, "); ",
                                     LinkBlocks(kernel, "acceld_data"), "} __syncthreads();"));
  code.insert(open + 1, code[open + 1] == ')' ? "acceld_Globals acceld_given"
                                              : "acceld_Globals acceld_given, ");
  constexpr std::string_view kBeforeType = "extern \"C\" __constant__ ";
  constexpr std::string_view kAfterType = " SLANG_globalParams;";
  const size_t end = code.rfind(kAfterType);
  if (const size_t start = code.rfind(kBeforeType, end); end != kNowhere && start != kNowhere) {
    const std::string type =
        code.substr(start + kBeforeType.size(), end - start - kBeforeType.size());
    code.replace(start, end + kAfterType.size() - start,
                 absl::StrCat("#define SLANG_globalParams (*(", type, "*)acceld_data)"));
  }
  // __ldg reads only global memory. Its overloads in Slang's prelude stay.
  absl::StrReplaceAll({{"__ldg(const ", "__ldg(const "}, {"__ldg(", "acceld_read("}}, &code);
  code.insert(0, "#define acceld_read(...) (*(__VA_ARGS__))\n");
  code.insert(0, absl::Substitute("struct __align__(16) acceld_Globals { char bytes[$0]; };\n"
                                  "__shared__ __align__(16) char acceld_data[$0];\n",
                                  size));
  return absl::OkStatus();
}

absl::Status AdaptCpp(const Kernel& kernel, std::string& code) {
  constexpr std::string_view kSignature = "_Group(ComputeVaryingInput* varyingInput";
  constexpr std::string_view kAfterPrelude = "using namespace SLANG_PRELUDE_NAMESPACE;\n#endif\n";
  const size_t end = code.rfind(kSignature);
  const size_t prelude = code.rfind(kAfterPrelude);
  if (end == kNowhere || prelude == kNowhere) return Internal("Slang's C++ has no kernel");
  const size_t start = code.rfind(' ', end) + 1;
  const std::string name = code.substr(start, end - start);
  // Slang's own expect one thread.
  for (const char* type : {"u32", "i32", "u64", "i64"}) {
    code.insert(prelude + kAfterPrelude.size(),
                absl::StrCat("#define _slang_atomic_add_", type,
                             "(...) __atomic_fetch_add(__VA_ARGS__, __ATOMIC_RELAXED)\n"));
  }
  absl::SubstituteAndAppend(&code, R"(
struct alignas(16) acceld_Data { char bytes[$0]; };
ACCELD_KERNEL void acceld_entry(const acceld_group* group, acceld_Data data) {
  ComputeVaryingInput place = {};
  place.startGroupID = {group->id[0], group->id[1], group->id[2]};
  $1
  $2_Group(&place, data.bytes + $3, data.bytes);
})",
                            std::max(kernel.data_bytes(), 16U), LinkBlocks(kernel, "data.bytes"),
                            name, kernel.entry_offset());
  return absl::OkStatus();
}

// For a combined sampler Slang writes `x_texture_0.GetDimensions(x_sampler_0, ...)`, which is no
// HLSL.
void DropSamplersOfSizes(std::string& hlsl) {
  constexpr std::string_view kCall = ".GetDimensions(";
  for (size_t at = 0; (at = hlsl.find(kCall, at)) != kNowhere;) {
    at += kCall.size();
    const size_t length = hlsl.find_first_of(",)", at) - at;
    if (absl::StrContains(hlsl.substr(at, length), "_sampler_")) hlsl.erase(at, length + 1);
  }
}

// A browser allows `read_write` for few formats, and most kernels only write an RWTexture.
void NarrowUnreadTextures(std::string& wgsl) {
  constexpr std::string_view kType = " : texture_storage_";
  constexpr std::string_view kBoth = "read_write";
  std::vector<size_t> accesses;
  for (size_t at = 0; (at = wgsl.find(kType, at)) != kNowhere; at += kType.size()) {
    const size_t name = wgsl.find_last_of(" (", at - 1) + 1;
    if (absl::StrContains(wgsl, absl::StrCat("textureLoad((", wgsl.substr(name, at - name), ")")))
      return;
    const size_t end = wgsl.find('>', at);
    if (std::string_view(wgsl).substr(0, end).ends_with(kBoth)) accesses.push_back(end);
  }
  for (const size_t end : accesses) wgsl.replace(end - kBoth.size(), kBoth.size(), "     write");
}

}  // namespace

absl::Status Adapt(v1::KernelFormat target, Kernel& kernel) {
  std::string& code = *kernel.mutable_code();
  if (target == v1::KERNEL_FORMAT_CUDA || target == v1::KERNEL_FORMAT_CPP) AdaptPrelude(code);
  if (kernel.converted_format() != v1::IMAGE_FORMAT_UNSPECIFIED)
    ConvertSurfaces(kernel.converted_format(), code);
  if (target == v1::KERNEL_FORMAT_CUDA) return AdaptCuda(kernel, code);
  if (target == v1::KERNEL_FORMAT_CPP) return AdaptCpp(kernel, code);
  if (target == v1::KERNEL_FORMAT_WGSL) {
    // It writes push constants as a uniform block without a binding.
    absl::StrReplaceAll({{"\nvar<uniform> ", "\nvar<push_constant> "}}, &code);
    NarrowUnreadTextures(code);
  } else if (target == v1::KERNEL_FORMAT_GLSL) {
    // OpenGL has no scopes, so every barrier becomes the widest.
    absl::StrReplaceAll({{"#extension GL_KHR_memory_scope_semantics : require",
                          "#define controlBarrier(a, b, c, d) memoryBarrier(); barrier()\n"
                          "#define acceld_fence(a, b, c) memoryBarrier()"},
                         {"memoryBarrier(gl_Scope", "acceld_fence(gl_Scope"}},
                        &code);
    TruncateRemainders(target, code);
  } else if (target == v1::KERNEL_FORMAT_MSL) {
    // Halves round to even, as on the other targets.
    absl::StrReplaceAll(
        {{"using namespace metal;\n", "using namespace metal;\n#define round rint\n"}}, &code);
  } else if (target == v1::KERNEL_FORMAT_HLSL) {
    DropSamplersOfSizes(code);
    TruncateRemainders(target, code);
  }
  return absl::OkStatus();
}

}  // namespace acceld::compile::slang
