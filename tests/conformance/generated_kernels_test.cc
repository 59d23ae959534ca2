// The tensor kernels that only a GPU runs are planned and compiled without one.
#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <utility>
#include <variant>

#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "acceld/v1/tensor.pb.h"
#include "backends/cuda/compilers/nvrtc.h"
#include "backends/shaders/glsl.h"
#include "backends/shaders/spirv.h"
#include "base/api/errors.h"
#include "base/api/extent.h"
#include "server/compiler/tensor/emit/dialect.h"
#include "server/compiler/tensor/emit/emitter.h"
#include "server/compiler/tensor/graph/formats.h"
#include "server/compiler/tensor/graph/graph.h"
#include "server/compiler/tensor/graph/shape.h"
#include "server/compiler/tensor/graph/tensor.h"
#include "server/compiler/tensor/plan/plan.h"
#include "tests/support/matchers.h"

namespace acceld::compile::tensor {
namespace {

using enum v1::TensorOperation;
using test::Must;

Tensor Input(Graph& graph, Format format, const Shape& shape) {
  const Tensor input = Tensor::Append(graph, {TENSOR_OPERATION_INPUT, format, shape});
  graph.inputs.push_back(input.index());
  return input;
}

Tensor Multiply(Tensor a, Tensor b) {
  return Tensor::Append(
      a.graph(),
      {TENSOR_OPERATION_MATMUL, a.format(), {a.length(0), b.length(1)}, {a.index(), b.index()}});
}

// The sums go along `axis` of the scores.
Graph AttentionGraph(Format format, int axis) {
  Graph graph;
  const Tensor scores = Multiply(Input(graph, format, {40, 64}), Input(graph, format, {64, 40}));
  const Tensor logits = scores + Input(graph, format, {40});
  const Tensor greatest = logits.Reduce(TENSOR_OPERATION_MAX, {1}).Along(0, 2);
  const Tensor shares = Apply(TENSOR_OPERATION_EXP, {logits - greatest});
  const Tensor sums = shares.Cast(kF32).Reduce(TENSOR_OPERATION_SUM, {1}).Cast(format);
  const Tensor weights = shares / sums.Along(1 - axis, 2);
  graph.outputs = {Multiply(weights, Input(graph, format, {40, 72})).index()};
  return graph;
}

constexpr Target kFusingTarget = {.has_gemm = true, .attention_panels = 4};

bool FusesAttention(const Graph& graph, const Target& target = kFusingTarget) {
  return std::holds_alternative<Attention>(MakePlan(graph, target).steps.back());
}

TEST(GeneratedKernels, AttentionIsFusedOnlyWhereNothingCanTell) {
  Graph graph = AttentionGraph(kF16, 1);
  EXPECT_TRUE(FusesAttention(graph));
  EXPECT_FALSE(FusesAttention(graph, {.has_gemm = true, .attention_panels = 2}));
  EXPECT_FALSE(FusesAttention(AttentionGraph(kF16, 0)));
  EXPECT_FALSE(FusesAttention(AttentionGraph(kF32, 1)));
  const auto shares = std::ranges::find(graph.nodes, TENSOR_OPERATION_EXP, &Node::operation);
  graph.outputs.push_back(static_cast<int>(shares - graph.nodes.begin()));
  EXPECT_FALSE(FusesAttention(graph));
}

TEST(GeneratedKernels, AttentionCompilesWithBothKindsOfMatrixInstruction) {
  v1::Device device;
  device.add_kernel_formats(v1::KERNEL_FORMAT_CUDA);
  for (const auto& [format, architecture] : {std::pair(kF16, "sm_90a"), {kBf16, "sm_80"}}) {
    const Plan plan = MakePlan(AttentionGraph(format, 1), kFusingTarget);
    v1::ProgramSource source;
    source.set_code(
        EmitAttention(std::get<Attention>(plan.steps.back()), *DialectOf(device)).source.text);
    source.add_options(std::string("-arch=") + architecture);
    // Drivers before 580 get NVRTC 12.
    for (const int major : {12, 13}) {
      const auto binary = Must(backend::cuda::Nvrtc::Load({major, "sm_80"})).Compile(source);
      EXPECT_TRUE(binary.ok()) << DetailOf(binary.status()).log();
    }
  }
}

TEST(GeneratedKernels, ShadersWithAllOfAGpusFeaturesAreValid) {
  v1::Device device;
  device.set_type(v1::DEVICE_TYPE_DISCRETE_GPU);
  device.add_kernel_formats(v1::KERNEL_FORMAT_GLSL);
  device.add_kernel_formats(v1::KERNEL_FORMAT_SPIRV);
  device.add_features(v1::FEATURE_NARROW_STORAGE);
  device.add_features(v1::FEATURE_F16_CONTROLS);
  v1::DeviceLimits& limits = *device.mutable_limits();
  *limits.mutable_cooperative_matrix() = ToDim3({16, 16, 16});
  limits.set_subgroup_size(32);
  limits.set_max_block_threads(1024);
  limits.set_max_shared_bytes(48 << 10);
  const auto dialect = DialectOf(device);
  Graph graph = AttentionGraph(kF16, 1);
  graph.outputs.push_back(IsNan(Tensor(graph, graph.outputs[0])).index());
  graph.outputs.push_back((Input(graph, kF16, {1 << 16}) + 1).index());
  const Plan plan = MakePlan(graph, {});
  ASSERT_EQ(plan.steps.size(), 5U);
  for (const Step& step : plan.steps) {
    v1::ProgramSource source;
    if (const auto* fused = std::get_if<Fused>(&step)) {
      source.set_code(EmitFused(*fused, *dialect, 256).text);
    } else {
      const auto tiled = EmitCooperative(std::get<Product>(step), *dialect, device);
      source.set_code(tiled.value_or(Tiled()).source.text);
    }
    const auto binary = backend::shaders::CompileGlsl(source);
    ASSERT_TRUE(binary.ok()) << DetailOf(binary.status()).log();
    EXPECT_OK(backend::shaders::PrepareShader(source, binary->code, {.vulkan13 = true}).status());
  }
}

}  // namespace
}  // namespace acceld::compile::tensor
