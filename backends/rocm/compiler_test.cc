// The part of the ROCm backend that needs no GPU, with the real hiprtc.
#include <gtest/gtest.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/error.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"
#include "backends/cpp_kernels/kernel_symbols.h"
#include "backends/cpp_kernels/typed_compile.h"
#include "backends/host_needs.h"
#include "backends/options.h"
#include "backends/rocm/code_object.h"
#include "backends/rocm/compilers.h"
#include "backends/rocm/hiprtc.h"
#include "base/bytes.h"
#include "base/text.h"
#include "tests/support/layouts.h"
#include "tests/support/matchers.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): LeakSanitizer chooses the name.
extern "C" const char* __lsan_default_suppressions() { return "leak:libamd_comgr"; }

namespace acceld::backend::rocm {
namespace {

using test::IsInvalid;
using test::Must;

constexpr std::string_view kHostCode = R"(
    int main() { ns::scale<<<1, 1>>>('a', static_cast<double*>(nullptr), Pair()); })";

class HipCompiler : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!compiler_.ok()) GTEST_SKIP() << compiler_.status().message();
    source_.set_name("mine.hip");
    source_.set_code(R"(
      #include <hip/hip_runtime.h>
      #include "lib/pair.h"
      __device__ char table[MIB << 20];
      namespace ns {
      template <typename T> __global__ void __launch_bounds__(128) scale(char c, T* x, Pair p) {
        __shared__ T tile[100];
        tile[threadIdx.x] = x[blockIdx.x * blockDim.x + threadIdx.x] + table[c];
        __syncthreads();
        x[threadIdx.x] = tile[99 - threadIdx.x] * p.a + p.b;
      }
      })");
    (*source_.mutable_headers())["lib/pair.h"] = "struct Pair { int a; double b; };";
    (*source_.mutable_defines())["MIB"] = "64";
    source_.add_instantiations("ns::scale<float>");
  }

  absl::StatusOr<TypedBinary> Compile(std::string_view target) const {
    return compiler_->Compile(source_, target);
  }

  absl::StatusOr<TypedBinary> CompileWith(const std::string& hipcc) const {
    Options options(std::map<std::string, std::string>{{"hipcc", hipcc}});
    return Compilers(options).Compile(source_, "gfx90a");
  }

  const absl::StatusOr<Hiprtc> compiler_ = Hiprtc::Load();
  v1::ProgramSource source_;
};

TEST_F(HipCompiler, CodeForEachArchitectureTellsItsKernelsLayout) {
  for (const char* target : {"gfx90a", "gfx942:sramecc+:xnack-", "gfx1100"}) {
    const Binary binary = Must(Compile(target)).binary;
    const CodeObject object = Must(CodeObject::Read(binary.code, ProcessorOf(target)));
    ASSERT_EQ(object.program.kernels_size(), 1);
    const v1::Kernel& kernel = object.program.kernels(0);
    EXPECT_EQ(kernel.name(), binary.symbols.at(0));
    EXPECT_EQ(SourceName(kernel.name()), "ns::scale<float>");
    std::vector<std::tuple<uint32_t, uint32_t, bool>> places;
    for (const v1::Parameter& parameter : kernel.parameters())
      places.emplace_back(parameter.offset(), parameter.size(),
                          parameter.type() == v1::Parameter::TYPE_POINTER);
    EXPECT_EQ(places, (decltype(places){{0, 1, false}, {8, 8, true}, {16, 16, false}}));
    EXPECT_EQ(kernel.max_block_threads(), 128U);
    EXPECT_EQ(kernel.static_shared_bytes(), 400U);
    EXPECT_EQ(object.variable_bytes / kMiB, 64U);
    EXPECT_TRUE(IsInvalid(CodeObject::Read(binary.code, "gfx906"), "the device is a gfx906"));
  }
}

TEST_F(HipCompiler, KernelsTellTheirTypesWithOrWithoutMangling) {
  *source_.mutable_code() += R"(
      typedef float real;
      enum Mode { kA };
      extern "C" __global__ void plain(const real* x, float4* y, __half* z, Mode, unsigned, bool) {}
      #define MAKE(type) extern "C" __global__ void made_##type(type* x, type) {}
      MAKE(double))";
  const TypedBinary typed = Must(Compile("gfx90a"));
  ASSERT_EQ(typed.binary.symbols.size(), 1U);
  EXPECT_EQ(typed.binary.log, "");
  EXPECT_EQ(test::SignatureOf(typed.TypesOf(typed.binary.symbols[0])), "?, f32*, ?");
  EXPECT_EQ(test::SignatureOf(typed.TypesOf("plain")), "const f32*, f32*, f16*, i32, u32, bool");
  EXPECT_EQ(test::SignatureOf(typed.TypesOf("made_double")), "f64*, f64");
}

TEST_F(HipCompiler, HiprtcAloneTakesDeviceCodeWithStandardHeaders) {
  (*source_.mutable_headers())["../up/sizes.h"] = "#include <stdint.h>\ntypedef uint16_t Size;";
  *source_.mutable_code() += R"(
      #include <algorithm>
      #include <cassert>
      #include <cmath>
      #include <iostream>
      #include <limits>
      #include <type_traits>
      #include <hip/hip_fp16.h>
      #include "../up/sizes.h"
      using namespace std;
      static_assert(std::is_integral<const int8_t>::value && !is_signed_v<uint64_t>);
      static_assert(is_same_v<make_unsigned_t<int>, uint> && is_same_v<decay_t<const int&>, int>);
      static_assert(is_same_v<common_type_t<char, float, int>, float>);
      static_assert(numeric_limits<int16_t>::min() == -32768 && numeric_limits<int>::digits == 31);
      static_assert(numeric_limits<float>::epsilon() == 0x1p-23f && INT64_MIN + INT64_MAX == -1);
      static_assert(std::clamp(9, 0, 4) == 4 && std::max(1, 2) == 2);
      extern "C" __global__ void plain(float* x, Size n) {
        assert(n > 0);
        *x = std::fabs(*x) + sqrt(n) + M_PI + std::min(*x, INFINITY);
      })";
  EXPECT_EQ(test::SignatureOf(Must(CompileWith("off")).TypesOf("plain")), "f32*, u16");
  *source_.mutable_code() += kHostCode;
  EXPECT_TRUE(test::Fails(CompileWith("off"), v1::ERROR_REASON_COMPILE_FAILED, "install hipcc"));
}

TEST_F(HipCompiler, HipccTakesHostCodeAndKeepsTheKernelsThatItLaunches) {
  if (FindProgram("hipcc").empty()) GTEST_SKIP() << "hipcc is not installed";
  *source_.mutable_code() += absl::StrCat(R"(
      #include <vector>
      enum Mode { kA };
      extern "C" __global__ void plain(const float* x, Mode) {})",
                                          kHostCode);
  const TypedBinary typed = Must(CompileWith("hipcc"));
  EXPECT_EQ(SourceName(typed.binary.symbols.at(0)), "ns::scale<float>");
  std::map<std::string, std::string> signatures;
  for (const auto& [symbol, types] : typed.types)
    signatures[SourceName(symbol)] = test::SignatureOf(types);
  EXPECT_EQ(signatures, (decltype(signatures){{"ns::scale<double>", "?, f64*, ?"},
                                              {"ns::scale<float>", "?, f32*, ?"},
                                              {"plain", "const f32*, i32"}}));
  source_.add_options("-fplugin=any.so");
  EXPECT_TRUE(IsInvalid(CompileWith("hipcc"), "does not pass"));
}

TEST_F(HipCompiler, AnErrorNamesItsFileAndLine) {
  source_.mutable_defines()->clear();
  EXPECT_TRUE(test::Fails(Compile("gfx90a"), v1::ERROR_REASON_COMPILE_FAILED, "mine.hip:4", "MIB"));
}

TEST_F(HipCompiler, ABundleGivesTheDevicesCodeAndNoDamageIsReadPast) {
  const std::string code = Must(Compile("gfx90a")).binary.code;
  const auto entry = [](uint64_t offset, uint64_t size, std::string_view target) {
    return absl::StrCat(BytesOf(std::array{offset, size, uint64_t{target.size()}}), target);
  };
  std::string bundle =
      absl::StrCat("__CLANG_OFFLOAD_BUNDLE__", BytesOf(uint64_t{2}),
                   entry(256, 0, "host-x86_64-unknown-linux--"),
                   entry(256, code.size(), "hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-"));
  bundle.resize(256);
  bundle += code;
  EXPECT_EQ(Must(CodeObject::Read(bundle, "gfx90a")).elf, code);
  EXPECT_TRUE(IsInvalid(CodeObject::Read(bundle, "gfx942"), "only for [gfx90a]"));
  for (size_t at = 0; at < bundle.size(); ++at) {
    ASSERT_FALSE(CodeObject::Read(bundle.substr(0, at), "gfx90a").ok()) << at;
    std::string damaged = bundle;
    damaged[at] = static_cast<char>(~damaged[at]);
    const auto object = CodeObject::Read(damaged, "gfx90a");
    ASSERT_TRUE(!object.ok() || object->elf.end() <= std::string_view(damaged).end()) << at;
  }
}

}  // namespace
}  // namespace acceld::backend::rocm
