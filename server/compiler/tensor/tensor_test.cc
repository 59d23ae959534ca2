// What no device shows: that any message is safe to plan, and how launch shapes are chosen.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <random>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/tensor.pb.h"
#include "backends/backend.h"
#include "backends/features.h"
#include "base/api/names.h"
#include "server/compiler/composite.h"
#include "server/compiler/tensor/emit/dialect.h"
#include "server/compiler/tensor/emit/emitter.h"
#include "server/compiler/tensor/emit/launch_shapes.h"
#include "server/compiler/tensor/graph/check.h"
#include "server/compiler/tensor/graph/formats.h"
#include "server/compiler/tensor/graph/graph.h"
#include "server/compiler/tensor/graph/shape.h"
#include "server/compiler/tensor/plan/expression.h"
#include "server/compiler/tensor/plan/plan.h"
#include "server/compiler/tensor/stablehlo.h"
#include "server/compiler/tensor/tuning.h"
#include "tests/support/matchers.h"

namespace acceld::compile::tensor {
namespace {

// Most of its fields are wrong for its operation.
v1::TensorNode RandomNode(std::mt19937& random, int earlier) {
  const auto* operations = v1::TensorOperation_descriptor();
  const auto pick = [&](std::initializer_list<int64_t> choices) {
    return choices.begin()[random() % choices.size()];
  };
  v1::TensorNode node;
  node.set_operation(static_cast<Operation>(
      operations->value(static_cast<int>(random() % operations->value_count()))->number()));
  node.set_number_format(static_cast<Format>(
      pick({kF32, kF32, kF16, kF64, kI32, kU64, v1::NUMBER_FORMAT_I8, kBool, 99})));
  node.set_keep_axes(random() % 2 == 0);
  for (int64_t i = pick({0, 1, 1, 2, 2, 3}); i > 0; --i) node.add_operands(earlier - random() % 4);
  for (int64_t i = pick({0, 1, 1, 2}); i > 0; --i) node.add_axes(random() % 3);
  const bool strided = random() % 2 == 0;
  for (int64_t i = pick({0, 1, 2, 2, 3}); i > 0; --i) {
    node.add_shape(pick({0, 1, 1, 2, 2, 3, 3, 6, 40'000, 1 << 20, -1}));
    if (!strided) continue;
    node.add_starts(pick({0, 0, 1, 2, INT64_MIN}));
    node.add_steps(pick({1, 1, 2, -1, 0, INT64_MAX}));
  }
  return node;
}

// The least and the greatest element that a term reaches.
std::pair<int64_t, int64_t> Reach(const Term& term, const Shape& rows, const Shape& loop) {
  std::pair reach(term.offset, term.offset);
  const auto add = [&](int64_t length, int64_t stride) {
    (stride < 0 ? reach.first : reach.second) += (length - 1) * stride;
  };
  for (size_t axis = 0; axis < rows.size(); ++axis) add(rows[axis], term.outer[axis]);
  for (size_t axis = 0; axis < loop.size(); ++axis) add(loop[axis], term.inner.at(axis));
  add(std::max<int64_t>(term.pick_length, 1), term.pick_stride);
  return reach;
}

void ExpectWithinBuffers(const Plan& plan, const Expression& kernel) {
  for (const Term& loop : kernel.terms) {
    if (loop.loop.empty()) continue;
    for (std::vector<const Term*> unvisited = {&loop}; !unvisited.empty();) {
      const Term& term = *unvisited.back();
      unvisited.pop_back();
      if (&term != &loop && !term.loop.empty()) continue;
      for (const int operand : term.operands) unvisited.push_back(&kernel.terms[operand]);
      if (term.kind != Term::Kind::kLoad && term.kind != Term::Kind::kStore) continue;
      const auto [least, most] = Reach(term, kernel.shape, loop.loop);
      EXPECT_GE(least, 0);
      EXPECT_LT(static_cast<uint64_t>(most) * SizeOf(term.format), plan.places[term.source].bytes);
    }
  }
}

TEST(Tensors, ARandomProgramIsRefusedOrStaysWithinItsBuffers) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): so that it repeats.
  v1::Device device;
  device.add_kernel_formats(v1::KERNEL_FORMAT_CUDA);
  const auto dialect = DialectOf(device);
  size_t kernels = 0;
  for (int round = 0; round < 30; ++round) {
    v1::TensorProgram program;
    v1::TensorNode& input = *program.add_nodes();
    input.set_operation(v1::TENSOR_OPERATION_INPUT);
    input.set_number_format(kF32);
    input.mutable_shape()->Resize(2, 6);
    program.add_outputs(0);
    for (int attempt = 0; attempt < 400; ++attempt) {
      program.set_outputs(0, program.nodes_size());
      *program.add_nodes() = RandomNode(random, program.nodes_size());
      if (!Check(program).ok()) program.mutable_nodes()->RemoveLast();
    }
    program.clear_outputs();
    for (int node = program.nodes_size() - 1; node >= 0; node -= 3) program.add_outputs(node);
    const Graph graph = test::Must(Check(program));
    EXPECT_THAT(ToStableHlo(test::Must(Check(program, true))), ::testing::HasSubstr("return"));
    const Plan plan = MakePlan(graph, {.max_buffers = 8, .has_gemm = round % 2 == 0});
    for (const Step& step : plan.steps) {
      const auto* fused = std::get_if<Fused>(&step);
      if (fused == nullptr) continue;
      ExpectWithinBuffers(plan, fused->kernel);
      EXPECT_LE(EmitFused(*fused, *dialect, 256).words.size(), 220U);
      ++kernels;
    }
  }
  EXPECT_GT(kernels, 300U);
}

TEST(Tensors, ADeviceWithoutF64RefusesThatAndNoOtherFormat) {
  v1::Device device;
  const auto check = [&](Format format) {
    v1::TensorProgram program;
    v1::TensorNode& node = *program.add_nodes();
    node.set_operation(v1::TENSOR_OPERATION_IOTA);
    node.set_number_format(format);
    program.add_outputs(0);
    return CheckF64(test::Must(Check(program)), device, v1::KERNEL_FORMAT_GLSL);
  };
  EXPECT_TRUE(check(kI64).ok());
  EXPECT_THAT(check(kF64).message(), ::testing::HasSubstr("cannot compute in f64"));
  device.add_number_formats(kF64);
  EXPECT_TRUE(check(kF64).ok());
}

// A launch takes as long as `cost` says.
struct FakeTrials final : Trials, CommandSink {
  absl::StatusOr<absl::Duration> Time(
      absl::FunctionRef<absl::Status(CommandSink&)> enqueue) override {
    const absl::Duration before = clock;
    test::Must(enqueue(*this));
    return clock - before;
  }
  absl::Status Enqueue(const backend::Command&) override { return absl::OkStatus(); }
  absl::Status Enqueue(const backend::LibraryCall&) override { return absl::OkStatus(); }
  absl::StatusOr<backend::Range> Stage(std::string_view, uint32_t) override {
    return backend::Range();
  }

  absl::Duration clock;
};

TEST(Tensors, TuningFindsTheQuickestShapeUnlessThatTakesTooLong) {
  const std::vector<LaunchShape> candidates = {{.threads = 3}, {.threads = 1}, {.threads = 2}};
  for (const auto& [unit, best] : {std::pair(absl::Microseconds(50), 1), {absl::Seconds(1), 3}}) {
    FakeTrials trials;
    const auto launch = [&](const LaunchShape& shape, CommandSink&) {
      trials.clock += shape.threads * unit;
      return absl::OkStatus();
    };
    EXPECT_EQ(test::Must(Tune(trials, candidates, launch)).threads, best);
    EXPECT_LE(trials.clock, std::max(6 * unit, absl::Milliseconds(100)));
  }
}

}  // namespace
}  // namespace acceld::compile::tensor
