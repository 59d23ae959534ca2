// The types that CUDA C++, PTX and mangled names tell. It needs no GPU.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/error.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/cpp_kernels/kernel_names.h"
#include "backends/cpp_kernels/kernel_symbols.h"
#include "backends/cpp_kernels/symbol_types.h"
#include "backends/cpp_kernels/typed_compile.h"
#include "backends/cuda/compilers/nvrtc.h"
#include "backends/cuda/ptx.h"
#include "base/api/errors.h"
#include "tests/support/layouts.h"
#include "tests/support/matchers.h"

namespace acceld::backend::cuda {
namespace {

using test::Must;
using test::SignatureOf;
using ::testing::ElementsAre;
using Signatures = std::map<std::string, std::string>;

// `use` lets its arguments escape, so that only their declarations make them read-only.
v1::ProgramSource SourceOf(std::string_view code) {
  v1::ProgramSource source;
  source.set_name("k.cu");
  source.set_code(absl::StrCat(R"(
    __device__ const volatile void* volatile last;
    template <class... P> __device__ void use(P... p) { ((last = p), ...); })",
                               "\n", code));
  return source;
}

absl::StatusOr<TypedBinary> Compile(const v1::ProgramSource& source) {
  return Must(Nvrtc::Load({13, "sm_90"})).Compile(source);
}

// As a load from the cache has them.
Signatures SignaturesIn(const v1::ProgramSource& source) {
  const TypedBinary typed = Must(TypedBinary::Unpack(Must(Compile(source)).Pack()));
  EXPECT_THAT(typed.binary.log, ::testing::Not(::testing::HasSubstr("acceld")));
  EXPECT_EQ(std::ssize(typed.binary.symbols), source.instantiations_size());
  Signatures signatures;
  for (const auto& [symbol, types] : typed.types)
    signatures[SourceName(symbol)] = SignatureOf(types);
  return signatures;
}

TEST(CudaTypes, EveryKindOfParameterIsToldWithOrWithoutMangling) {
  const Signatures expected = {
      {"numbers", "i32, u32, i64, u64, f32, f64, bool, i8, u16, ?"},
      {"pointers", "const f32*, f64*, i32*, ?*, const ?*, u8*, ?*, ?*, const f32*"},
      {"library", "const f16*, bf16*, f16*, bf16, const f32*, i32, u8*, u32"},
      {"named", "i32, u8, const i32*, ?, const ?*, ?"}};
  for (const std::string linkage : {R"(extern "C")", ""}) {
    auto source = SourceOf(R"(
      #include <cuda_bf16.h>
      #include <cuda_fp16.h>
      #include <stdint.h>
      typedef float real;
      enum Mode { kA, kB };
      enum class Small : uint8_t { kC };
      struct Mixed { int a; float b; };
      struct Wrapper { float* p; };
      LINKAGE __global__ void numbers(int, unsigned, int64_t, size_t, const real, double, bool,
                                      int8_t, uint16_t, char) {}
      LINKAGE __global__ void pointers(const real* __restrict__ a, double* const b, volatile int* c,
                                       void* d, const char* e, uint8_t* f, const float** g,
                                       Mixed* h, const float (*i)[4]) {
        use(a, b, c, d, e, f, g, h, i);
      }
      LINKAGE __global__ void library(const half* a, __nv_bfloat16* b, half2* c, nv_bfloat16,
                                      const float4* d, int3, uchar4* e, dim3) { use(a, b, c, d, e); }
      LINKAGE __global__ void __launch_bounds__(64) named(Mode, Small, const Mode* a, Mixed,
                                                          const Mixed* b, Wrapper) { use(a, b); })");
    (*source.mutable_defines())["LINKAGE"] = linkage;
    EXPECT_EQ(SignaturesIn(source), expected) << linkage;
  }
}

TEST(CudaTypes, KernelsAreFoundWhereverTheyAreAndHoweverTheyAreMade) {
  auto source = SourceOf(R"(
    #include "more.cuh"
    #define T double
    #define MAKE(type) extern "C" __global__ void made_##type(type* x, type) { *x = 1; }
    enum Mode { kA };
    MAKE(float)
    namespace a::b {
    MAKE(int)
    extern "C" { __global__ void inner(T* x) { *x = 1; } }
    __global__ void twin(short, Mode) {}
    }
    __global__ void twin(float) {}
    namespace { __global__ void hidden(Mode) {} }
    #if 0
    extern "C" __global__ void absent(int) {}
    namespace gone { __global__ void absent(int) {} }
    #endif
    template <class N> struct Wider { typedef double type; };
    template <class N> __global__ void listed(N* x, typename Wider<N>::type) { *x = 1; }
    template __global__ void listed<long>(long*, double);)");
  (*source.mutable_headers())["more.cuh"] = R"(extern "C" __global__ void included(unsigned) {})";
  source.add_instantiations("listed<float>");
  source.add_instantiations("&last");
  EXPECT_EQ(SignaturesIn(source), (Signatures{{"made_float", "f32*, f32"},
                                              {"made_int", "i32*, i32"},
                                              {"inner", "f64*"},
                                              {"a::b::twin", "i16, i32"},
                                              {"twin", "f32"},
                                              {"(anonymous namespace)::hidden", "i32"},
                                              {"listed<float>", "f32*, f64"},
                                              {"listed<long>", "i64*, f64"},
                                              {"included", "u32"}}));
}

TEST(CudaTypes, AQuestionThatFailsCostsNeitherTheProgramNorTheOtherTypes) {
  const auto source = SourceOf(R"(
    #define OVERLOAD __global__ void k(double) {}
    OVERLOAD
    __global__ void k(int) {}
    extern "C" __global__ void other(float, unsigned) {})");
  const TypedBinary typed = Must(Compile(source));
  EXPECT_EQ(typed.binary.log, "");
  EXPECT_EQ(SignatureOf(typed.TypesOf("_Z1kd")), "f64");
  EXPECT_EQ(SignatureOf(typed.TypesOf("_Z1ki")), "i32");
  EXPECT_EQ(SignatureOf(typed.TypesOf("other")), "f32, u32");
}

TEST(CudaTypes, AnErrorInTheSourceIsReportedWithoutTheQuestions) {
  for (const char* body : {"{ nonsense; }", "{ if (true) {", "{} /*"}) {
    const auto failed = Compile(SourceOf(absl::StrCat("extern \"C\" __global__ void k() ", body)));
    EXPECT_EQ(ReasonOf(failed.status()), v1::ERROR_REASON_COMPILE_FAILED);
    EXPECT_THAT(DetailOf(failed.status()).log(), ::testing::Not(::testing::HasSubstr("acceld")));
  }
}

TEST(CudaTypes, OrdinaryKernelsNeedNoSecondRunOfTheCompiler) {
  const NameGuesses guesses = GuessNames(SourceOf(R"(
    #define KERNEL extern "C" __global__ \
        void
    // __global__ void commented() {}
    KERNEL marked(int) { printf("} __global__ void quoted() {"); }
    namespace ns { extern "C" { __global__ void __launch_bounds__(1) bounded(int (*)[2]) {} } }
    template <class T> __global__ void generic(T) {})"));
  EXPECT_THAT(guesses.kernels, ElementsAre("marked", "ns::bounded"));
}

TEST(CudaTypes, APointerIsReadOnlyIfNoWriteComesOfIt) {
  EXPECT_EQ(SignaturesIn(SourceOf(R"(
    __noinline__ __device__ void store(float* x) { *x = 1; }
    extern "C" __global__ void plain(float* in, float* out, int n) {
      for (int i = threadIdx.x; i < n; i += 32) out[i] = in[i];
    }
    extern "C" __global__ void ways(int* counted, float* called, float* a, float* b, float** table,
                                    float* kept, const float* cast, float* unused) {
      atomicAdd(counted, 1);
      store(called);
      (threadIdx.x % 2 ? a : b)[threadIdx.x] = 1;
      table[0] = kept;
      const_cast<float*>(cast)[threadIdx.x] = 2;
    })")),
            (Signatures{{"plain", "const f32*, f32*, i32"},
                        {"ways", "i32*, f32*, f32*, f32*, ?*, f32*, f32*, const f32*"}}));
}

constexpr std::string_view kPtx = R"(.version 8.0
  .extern .entry elsewhere(.param .u64 x);
  // .entry commented(
  .visible .entry k(.param .u64 .ptr .global .align 16 in, .param .u64 out, .param .u32 n,
                    .param .f32 a, .param .align 8 .b8 pair[16], .param .u64 taken)
  .maxntid 64, 1, 1
  {
    .reg .b64 r<5>;
    .loc 1 2 3
    ld.param.u64 r0, [in];
    ld.param.u64 r1, [out];
    mov.u64 r3, taken;
  again:
    { ld.global.L2::128B.v2.f32 {%f0, %f1}, [r0 + 8]; }
    @!%p st.global.f32 [r2], %f0;
    add.u64 r2, r1, 4;
    bra again;
  })";

TEST(CudaTypes, PtxTellsFloatsAndReadsButNoSignAndNoPlainPointer) {
  const auto kernels = ReadPtx(kPtx);
  ASSERT_EQ(kernels.size(), 1U);
  v1::Kernel types;
  AddFromPtx(kernels.at("k"), types);
  EXPECT_EQ(SignatureOf(types), "const ?*, ?, ?, f32, ?, ?");
  for (size_t size = 0; size < kPtx.size(); ++size)
    EXPECT_LE(ReadPtx(kPtx.substr(0, size)).size(), 1U);
}

TEST(CudaTypes, AMangledNameTellsWhatTheSizesDoNotContradict) {
  const auto apply = [](const std::string& symbol, const std::vector<uint32_t>& sizes) {
    v1::Kernel kernel;
    for (const uint32_t size : sizes) kernel.add_parameters()->set_size(size);
    ApplyTypes(TypedBinary().TypesOf(symbol), kernel);
    return kernel;
  };
  EXPECT_EQ(SignatureOf(apply("_Z6reduceIfEvPKT_PS0_j", {8, 8, 4})), "const f32*, f32*, u32");
  EXPECT_EQ(SignatureOf(apply("_Z1kPFviEP6float4", {8, 8})), "?, f32*");
  EXPECT_EQ(SignatureOf(apply("_Z1kPfi", {4, 4})), "?, ?");
  EXPECT_EQ(SignatureOf(apply("_Z1kPfi", {8})), "?");
  for (const char* symbol : {"k", "_Z", "_Z1k(", "k(float)"})
    EXPECT_EQ(SignatureOf(apply(symbol, {4})), "?");
  // Only a struct of an address's size may be given a buffer.
  const v1::Kernel structs = apply("_Z1k1A1B", {8, 16});
  EXPECT_EQ(structs.parameters(0).type(), v1::Parameter::TYPE_UNSPECIFIED);
  EXPECT_EQ(structs.parameters(1).type(), v1::Parameter::TYPE_VALUE);
}

}  // namespace
}  // namespace acceld::backend::cuda
