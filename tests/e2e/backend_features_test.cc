// What only some backends have.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "acceld/buffer.h"
#include "acceld/device.h"
#include "acceld/graph.h"
#include "acceld/operations.h"
#include "acceld/program.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "acceld/v1/program.pb.h"
#include "acceld/v1/timing.pb.h"
#include "base/api/errors.h"
#include "base/os/file.h"
#include "tests/e2e/daemon_test.h"
#include "tests/support/matchers.h"

namespace acceld::test {
namespace {

v1::ProgramSource Source(v1::KernelFormat format, std::string_view code) {
  v1::ProgramSource source;
  source.set_format(format);
  source.set_code(code);
  return source;
}

Kernel OnlyKernel(const Device& device, const v1::ProgramSource& source) {
  return Must(Must(device.Load(source)).GetKernel());
}

using Pointers = BackendTest;

TEST_P(Pointers, StructsHoldAddressesAndWorkgroupsGetScratch) {
  const Device device = Open(GetParam());
  const std::string node =
      "struct Node { const unsigned* next; unsigned** table; char tag; double weight; };\n";
  const std::string body =
      "{ scratch[20000] = *node.next + **node.table + node.tag + node.weight; *out = "
      "scratch[20000]; }";
  const Kernel kernel = OnlyKernel(
      device,
      GetParam() == "cuda"
          ? Source(v1::KERNEL_FORMAT_CUDA, node +
                                               "extern __shared__ volatile unsigned scratch[];\n"
                                               "__global__ void k(Node node, unsigned* out)" +
                                               body)
          : Source(
                v1::KERNEL_FORMAT_C,
                node +
                    "#define scratch ((unsigned*)g->shared)\n"
                    "ACCELD_KERNEL void k(const acceld_group* g, struct Node node, unsigned* out)" +
                    body));
  struct Node {
    uint64_t next = 0;
    uint64_t table = 0;
    char tag = 3;
    double weight = 4;
  };
  const Buffer values = Must(device.Upload(Words{0, 100}));
  const Buffer hidden = Must(device.Upload(Words{20}));
  const Buffer table = Must(device.Upload(std::vector{Must(hidden.Address())}));
  const Buffer out = Must(device.Allocate(4));
  device.queue().Launch(kernel, {.grid = 1, .block = 1, .shared_bytes = 80'004},
                        {Argument::Value(Node(), {{0, values.Slice(4)}, {8, table}}), out});
  hidden.Free();
  EXPECT_EQ(Contents(out), Words{127});
  EXPECT_TRUE(
      IsInvalid(device.queue()
                    .Launch(kernel, kOneThread, {Argument::Value(Node(), {{28, table}}), out})
                    .Wait(),
                "offset 28", "32 bytes"));
}

TEST_P(Pointers, SymbolsOutliveTheirProgramsIdAndPrintedTextComesBack) {
  const Device device = Open(GetParam());
  const std::string body = R"({ printf("%u;", table[1]); table[2] = 7; })";
  v1::ProgramSource source =
      GetParam() == "cuda"
          ? Source(v1::KERNEL_FORMAT_CUDA, "__device__\n#include <t.h>\n__global__ void k()" + body)
          : Source(
                v1::KERNEL_FORMAT_C,
                "#include <stdio.h>\n#include <t.h>\nACCELD_KERNEL void k(const acceld_group* g)" +
                    body);
  (*source.mutable_headers())["t.h"] = "unsigned table[3] = {1};";
  const Program program = Must(device.Load(source));
  const Buffer table = Must(program.GetSymbol("table"));
  device.queue().Fill(table.Slice(4, 4), 5U);
  device.queue().Launch(Must(program.GetKernel()), kOneThread, {});
  program.Unload();
  EXPECT_EQ(Contents(table), (Words{1, 5, 7}));
  table.Free();
  EXPECT_EQ(Must(device.ReadOutput()).text(), "5;");
  EXPECT_OK(device.Synchronize());
}

INSTANTIATE_TEST_SUITE_P(, Pointers, ::testing::Values("cuda", "cpu"), BackendTest::Name);

using Cuda = BackendTest;

TEST_P(Cuda, KernelsAreFoundByTheirSourceNames) {
  const Device device = Open("cuda");
  v1::ProgramSource source = Source(v1::KERNEL_FORMAT_CUDA, R"(
    namespace ns { __global__ void scale(unsigned* x) { *x *= 2; } }
    template <typename T, int N> __global__ void add(T* x) { *x += N; }
    __global__ void nothing() {})");
  source.add_instantiations("add<unsigned, 5>");
  const Program program = Must(device.Load(source));
  const Buffer x = Must(device.Upload(Words{1}));
  device.queue().Launch(Must(program.GetKernel("add<unsigned,5>")), kOneThread, {x});
  device.queue().Launch(Must(program.GetKernel("nothing")), kOneThread, {});
  device.queue().Launch(Must(program.GetKernel("ns::scale")), kOneThread, {x});
  EXPECT_EQ(Contents(x), Words{12});
}

TEST_P(Cuda, TensorMapsClustersAndProductsGoThroughTheClient) {
  const Device device = Open("cuda");
  for (const auto feature : {v1::FEATURE_TENSOR_MAPS, v1::FEATURE_GEMM}) {
    if (std::ranges::count(device.info().features(), feature) == 0)
      GTEST_SKIP() << "no Hopper or no cuBLAS";
  }
  const Program program =
      Must(device.Load(v1::KERNEL_FORMAT_CUDA, Must(ReadFile("tests/support/production.cu"))));
  std::vector<float> values(16 * 32);
  std::iota(values.begin(), values.end(), 0.0F);
  const Buffer x = Must(device.Upload(values));
  const Buffer out = Must(device.Allocate(x.size()));
  const TensorMap map{
      .range = x, .number_format = v1::NUMBER_FORMAT_F32, .shape = {16, 32}, .box = {16, 32}};
  device.queue().Launch(Must(program.GetKernel("tile")), kOneThread, {out, map, 0, 0});
  EXPECT_EQ(Must(out.Read<float>()), values);

  const Kernel neighbours = Must(program.GetKernel("neighbours"));
  device.queue().Launch(neighbours, {.grid = 4, .block = 1, .cluster = 4}, {out});
  EXPECT_THAT(std::span<const uint32_t>(Contents(out)).first(4),
              ::testing::ElementsAre(1, 2, 3, 0));
  EXPECT_GT(Must(neighbours.Occupancy()).groups(), 0U);

  const Gemm gemm{.a = {x}, .b = {x.Slice(16)}, .c = {out}, .m = 1, .n = 1, .k = 3};
  EXPECT_EQ(Must(device.Benchmark(gemm, {.runs = 2})).run_nanos_size(), 2);
  EXPECT_EQ(Must(out.Read<float>())[0], 0 * 4 + 1 * 5 + 2 * 6);
}

TEST_P(Cuda, PtxRunsAndItsErrorsHaveALog) {
  const Device device = Open("cuda");
  const std::string ptx = R"(.version 7.0
    .target sm_70
    .address_size 64
    .visible .entry put(.param .u64 out) {
      .reg .u64 address;
      ld.param.u64 address, [out];
      st.u32 [address], 77;
      ret;
    })";
  const Buffer out = Must(device.Allocate(4));
  device.queue().Launch(OnlyKernel(device, Source(v1::KERNEL_FORMAT_PTX, ptx)), kOneThread, {out});
  EXPECT_TRUE(Fails(device.Load(v1::KERNEL_FORMAT_PTX, ptx.substr(0, 150)),
                    v1::ERROR_REASON_COMPILE_FAILED, "line"));
  EXPECT_EQ(Contents(out), Words{77});
}

INSTANTIATE_TEST_SUITE_P(, Cuda, ::testing::Values("cuda"), BackendTest::Name);

using Vulkan = BackendTest;

TEST_P(Vulkan, UniformsSetsVectorsAndConstantsReachTheShader) {
  const Device device = Open("vulkan");
  v1::ProgramSource source = Source(v1::KERNEL_FORMAT_GLSL, R"(#version 450
    layout(local_size_x_id = 0) in;
    layout(constant_id = 1) const uint bias = 1;
    layout(set = 2, binding = 0) buffer Out { uint result[]; };
    layout(set = 0, binding = 5) uniform Scale { uint scale; };
    layout(push_constant) uniform Push { uvec2 line; };
    void main() {
      const uint i = gl_GlobalInvocationID.x;
      result[i] = (line.x * i + line.y) * scale + bias;
    })");
  (*source.mutable_constants())["0"] = "3";
  (*source.mutable_constants())["bias"] = "1000";
  const Kernel kernel = OnlyKernel(device, source);
  const Buffer scale = Must(device.Upload(Words(100'000, 10)));
  const Buffer out = Must(device.Allocate(12));
  device.queue().Launch(kernel, {}, {2U, scale, 1U, out});
  EXPECT_EQ(Contents(out), (Words{1010, 1030, 1050}));
  device.queue().Launch(kernel, {}, {scale, out, Argument::Value(std::array{0U, 4U})});
  EXPECT_EQ(Contents(out), Words(3, 1040));

  EXPECT_TRUE(IsInvalid(device.queue().Launch(kernel, {}, {scale.Slice(0, 2), out, 0U, 0U}).Wait(),
                        "2 bytes", "Scale"));
  EXPECT_TRUE(IsInvalid(device.queue().Launch(kernel, {}, {scale, out.Slice(2), 0U, 0U}).Wait(),
                        "offset 2", "multiple"));
  EXPECT_TRUE(
      IsInvalid(device.queue().Launch(kernel, {}, {scale, out, 0.5F, 0U}).Wait(), "f32", "u32"));
  (*source.mutable_constants())["0"] = "2048";
  EXPECT_TRUE(IsInvalid(device.Load(source), "2048 threads"));
}

TEST_P(Vulkan, AnIndirectGridComesFromAStridedCopyAndTheReplayIsTimed) {
  const Device device = Open("vulkan");
  const Kernel count = OnlyKernel(device, Source(v1::KERNEL_FORMAT_GLSL, R"(#version 450
    layout(binding = 0) buffer Out { uint count; };
    void main() { atomicAdd(count, 1); })"));
  const Buffer counts = Must(device.Allocate(12));
  const Buffer total = Must(device.Allocate(4));
  const Buffer spread = Must(device.Upload(Words{2, 0, 3, 0, 5}));
  GraphRecorder recorder = device.Record();
  recorder.Copy({.source = {spread, 8}, .target = {counts}, .row_bytes = 4, .rows = 3});
  recorder.Launch(count, {.indirect_grid = counts}, {total});
  const Graph graph = Must(recorder.Finish());
  const v1::Timing timing = Must(device.queue().With({.timed = true}).Replay(graph).Timing());
  EXPECT_LT(timing.start_nanos(), timing.end_nanos());
  EXPECT_TRUE(IsInvalid(device.queue().Replay(graph).Timing(), "not timed"));
  EXPECT_OK(device.Benchmark(graph, {.warmup_runs = 0, .runs = 298}));
  EXPECT_EQ(Contents(total), Words{300 * 30});
}

TEST_P(Vulkan, AccessesOutOfBoundsGoNowhere) {
  const Device device = Open("vulkan");
  const Words original(4096, 5);
  const Buffer buffer = Must(device.Upload(original));
  const Buffer neighbour = Must(device.Upload(original));
  const Kernel wild = OnlyKernel(device, Source(v1::KERNEL_FORMAT_GLSL, R"(#version 450
    layout(local_size_x = 64) in;
    layout(binding = 0) buffer Out { uint result[]; };
    void main() { result[gl_GlobalInvocationID.x + 64] = 9; })"));
  EXPECT_OK(device.queue().Launch(wild, {.grid = 60'000}, {buffer.Slice(0, 256)}).Wait());
  EXPECT_EQ(Must(buffer.Read<uint32_t>({.offset = 256})), Words(4096 - 64, 5));
  EXPECT_EQ(Contents(neighbour), original);
}

INSTANTIATE_TEST_SUITE_P(, Vulkan, ::testing::Values("vulkan"), BackendTest::Name);

using Cpu = BackendTest;

TEST_P(Cpu, KernelsUseLibmAndSignatureMistakesAreExplained) {
  const Device device = Open("cpu");
  const Program program = Must(device.Load(v1::KERNEL_FORMAT_C, R"(
    #include <math.h>
    static const char* note = "ACCELD_KERNEL void not_a_kernel(";  /* ACCELD_KERNEL */
    ACCELD_KERNEL void first(const acceld_group* g);
    ACCELD_KERNEL void first(const acceld_group* g) {}
    ACCELD_KERNEL void power(const acceld_group* g, double* restrict x, const short n) { *x = pow(*x, n); })"));
  EXPECT_TRUE(IsInvalid(program.GetKernel(), "first, power"));
  const Buffer x = Must(device.Upload(std::vector{3.0}));
  device.queue().Launch(Must(program.GetKernel("power")), kOneThread,
                        {x, Argument::Value(int16_t{4})});
  EXPECT_EQ(Must(x.Read<double>()), std::vector{81.0});

  for (const auto& [code, explanation] : {
           std::pair("void k(int* x) {}", "no function is marked ACCELD_KERNEL"),
           {"ACCELD_KERNEL void k(int* x) {}", "const acceld_group*"},
           {"ACCELD_KERNEL void k(const acceld_group* g, int*) {}", "needs a type and a name"},
           {"void missing(void); ACCELD_KERNEL void k(const acceld_group* g) { missing(); }",
            "missing"},
       }) {
    const absl::Status error = device.Load(v1::KERNEL_FORMAT_C, code).status();
    EXPECT_TRUE(Fails(error, v1::ERROR_REASON_COMPILE_FAILED));
    EXPECT_THAT(DetailOf(error).log(), ::testing::HasSubstr(explanation));
  }
}

INSTANTIATE_TEST_SUITE_P(, Cpu, ::testing::Values("cpu"), BackendTest::Name);

}  // namespace
}  // namespace acceld::test
