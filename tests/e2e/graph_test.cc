// Graphs, as the driver's own and node by node.
#include "acceld/graph.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

#include "absl/functional/function_ref.h"
#include "acceld/buffer.h"
#include "acceld/client.h"
#include "acceld/device.h"
#include "acceld/program.h"
#include "acceld/sync_point.h"
#include "acceld/v1/error.pb.h"
#include "tests/e2e/daemon_test.h"
#include "tests/support/fixtures.h"
#include "tests/support/kernels.h"
#include "tests/support/matchers.h"

namespace acceld::test {
namespace {

using Floats = std::vector<float>;
constexpr uint32_t kCount = 256;
constexpr LaunchShape kEveryElement{.grid = kCount / kBlock, .block = kBlock};

class Graphs : public BackendTest {
 protected:
  // Replays a random graph with random patches, none waiting for the last, and returns its buffers.
  // With `direct`, the same operations go to the queue one by one.
  std::vector<Words> RunRandomly(uint32_t seed, bool direct) {
    std::mt19937 random(seed);
    const Device device = Open(GetParam());
    const Kernel step = Compiled(device, "scan_step");
    std::vector<Buffer> buffers;
    buffers.reserve(5);
    for (uint32_t i = 0; i < 5; ++i) {
      buffers.push_back(Must(device.Upload(RandomBytes(kCount * sizeof(uint32_t), seed + i))));
    }
    // Nodes use the first three. Odd seeds have only what a driver's graph can patch.
    struct Node {
      size_t kind, from, to;
      uint32_t number;
    };
    std::vector<Node> nodes(30);
    for (size_t i = 0; i < nodes.size(); ++i) {
      nodes[i] = {random() % (seed % 2 == 1 ? 5 : 7), i % 3, (i + 1 + random() % 2) % 3,
                  static_cast<uint32_t>(random() % 100)};
    }
    const auto add = [&](auto& target, const Node& node, const std::vector<Buffer>& names) {
      const Buffer& from = names[node.from];
      const Buffer& to = names[node.to];
      const uint64_t offset = node.number;
      if (node.kind == 3) return target.Copy(from.Slice(offset, 300), to.Slice(offset + 1));
      if (node.kind == 4) return target.Fill(to.Slice(4 * offset, 64), node.number);
      if (node.kind == 5) return target.Fill(to.Slice(offset, 33), uint8_t{7});
      if (node.kind == 6) return target.Update(to.Slice(offset), Words{node.number, 9});
      return target.Launch(step, kEveryElement, {from, to, kCount, node.number});
    };
    GraphRecorder recorder = device.Record();
    for (const Node& node : nodes) add(recorder, node, buffers);
    const Graph graph = Must(recorder.Finish());

    const Queue queue = device.queue();
    for (int replay = 0; replay < 24; ++replay) {
      GraphPatches patches;
      std::vector<Buffer> names = buffers;
      std::vector<Node> patched = nodes;
      if (random() % 2 == 0) {
        const size_t recorded = random() % 3;
        names[recorded] = buffers[3 + random() % 2];
        patches.Replace(buffers[recorded], names[recorded]);
      }
      if (const uint32_t index = random() % nodes.size(); nodes[index].kind < 3) {
        patched[index].number = random() % 100;
        patches.Set(GraphNode{index}, 3, patched[index].number);
      }
      if (!direct) queue.Replay(graph, patches);
      for (size_t i = 0; direct && i < patched.size(); ++i) add(queue, patched[i], names);
    }
    Must(device.Synchronize(kTestTimeout));
    std::vector<Words> contents(buffers.size());
    std::ranges::transform(buffers, contents.begin(), Contents);
    return contents;
  }
};

TEST_P(Graphs, TheDriversOwnAgreeWithNodeByNodeAndWithNoGraph) {
  const auto native = std::array{RunRandomly(1, false), RunRandomly(2, false)};
  const auto direct = std::array{RunRandomly(1, true), RunRandomly(2, true)};
  EXPECT_TRUE(native == direct);
  ASSERT_EQ(daemon_->Stop(), 0);
  StartOrSkip(GetParam(), {"--native_graphs=false"});
  const auto generic = std::array{RunRandomly(1, false), RunRandomly(2, false)};
  EXPECT_TRUE(generic == direct);
}

TEST_P(Graphs, PatchesApplyToOneReplay) {
  const Device device = Open(GetParam());
  const Buffer x = Must(device.Upload(Floats(kCount, 1)));
  const Buffer y = device.AllocateAsync(x.size());
  const Buffer other = device.AllocateAsync(x.size());
  GraphRecorder recorder = device.Record();
  const GraphNode saxpy =
      recorder.Launch(Compiled(device, "saxpy"), kEveryElement, {x, y, 1.0F, kCount});
  const Graph graph = Must(recorder.Finish());
  EXPECT_EQ(Must(y.Read<float>()), Floats(kCount, 0));

  device.queue().Replay(graph, GraphPatches().Set(saxpy, 2, 100.0F));
  device.queue().Replay(graph, GraphPatches().Replace(y, other).Set(saxpy, 2, 7.0F));
  EXPECT_EQ(Must(other.Read<float>()), Floats(kCount, 7));
  other.Free();
  Must(device.CreateQueue()).Replay(graph, {}, {device.queue().Replay(graph)});
  EXPECT_EQ(Must(y.Read<float>()), Floats(kCount, 102));
}

TEST_P(Graphs, KeepTheirBuffersAndKernels) {
  const Session session = NewSession();
  const Device device = Must(session.OpenDevice(GetParam()));
  const Buffer y = device.AllocateAsync(kCount * sizeof(float));
  GraphRecorder recorder = device.Record();
  const GraphNode saxpy =
      recorder.Launch(Compiled(device, "saxpy"), kEveryElement,
                      {Must(device.Upload(Floats(kCount, 3))), y, 1.0F, kCount});
  const Graph graph = Must(recorder.Finish());
  recorder = device.Record();
  // This would get the temporary's memory, had that been released.
  const Buffer thief = Must(device.Upload(Floats(kCount, -1)));
  const Gate gate = Must(session.CreateGate());
  device.queue().Replay(graph, GraphPatches().Set(saxpy, 2, 2.0F), {gate.point()});
  graph.Destroy();
  EXPECT_EQ(Must(session.Describe()).buffer_count(), 3U);
  ASSERT_OK(gate.Signal());
  EXPECT_EQ(Must(y.Read<float>()), Floats(kCount, 6));
  EXPECT_TRUE(Eventually([&] { return Must(session.Describe()).buffer_count() == 2; }));
  EXPECT_TRUE(Fails(device.queue().Replay(graph).Wait(), v1::ERROR_REASON_UNKNOWN_OBJECT, "graph"));
}

INSTANTIATE_TEST_SUITE_P(, Graphs, ::testing::Values("cuda", "vulkan", "cpu"), BackendTest::Name);

using BadGraphs = DaemonTest;

TEST_F(BadGraphs, AreRefusedWithTheirNode) {
  Start({"--backend_option=dummy.devices=2"});
  const Session session = NewSession();
  const Device device = Must(session.OpenDevice("dummy:0"));
  const Buffer buffer = device.AllocateAsync(16);
  const auto refusal = [&](absl::FunctionRef<void(GraphRecorder&)> record) {
    GraphRecorder recorder = device.Record();
    recorder.Fill(buffer, 1U);
    record(recorder);
    return recorder.Finish().status();
  };
  EXPECT_TRUE(IsInvalid(refusal([&](auto& graph) { graph.Fill(buffer.Slice(8, 12), 0U); }),
                        "node 1", "[8, 20)"));
  EXPECT_TRUE(IsInvalid(refusal([&](auto& graph) { graph.Update(buffer.Slice(0, 2), Words{1}); }),
                        "node 1", "do not fit"));
  const Buffer far = Must(session.OpenDevice("dummy:1")).AllocateAsync(16);
  EXPECT_TRUE(IsInvalid(refusal([&](auto& graph) { graph.Copy(buffer, far); }), "between devices"));
  const auto too_many = [&](GraphRecorder& graph) {
    for (int i = 0; i < 65536; ++i) graph.Fill(buffer, 0U);
  };
  EXPECT_TRUE(Fails(refusal(too_many), v1::ERROR_REASON_LIMIT_EXCEEDED, "65537 nodes"));
  EXPECT_OK(device.queue().Replay(Must(device.Record().Finish())).Wait());
  buffer.Free();
  EXPECT_TRUE(Eventually([&] { return Must(session.Describe()).buffer_count() == 1; }));
}

TEST_F(BadGraphs, ABadPatchFailsOnlyItsReplay) {
  Start();
  const Device device = Open();
  const Buffer counter = device.AllocateAsync(8);
  const Buffer small = device.AllocateAsync(2);
  GraphRecorder recorder = device.Record();
  const GraphNode add = recorder.Launch(Scripted(device, "add(buffer, u32) increment"), kOneThread,
                                        {counter.Slice(4, 4), 1U});
  const Graph graph = Must(recorder.Finish());
  const auto replay = [&](const GraphPatches& patches) {
    return device.queue().Replay(graph, patches).Wait();
  };
  EXPECT_TRUE(
      IsInvalid(replay(GraphPatches().Replace(counter, small)), "node 0", "[4, 8)", "2 bytes"));
  EXPECT_TRUE(IsInvalid(replay(GraphPatches().Replace(small, counter)), "was not recorded with"));
  EXPECT_TRUE(
      IsInvalid(replay(GraphPatches().Replace(counter, small).Replace(counter, small)), "twice"));
  EXPECT_TRUE(IsInvalid(replay(GraphPatches().Set(add, 1, 1.0)), "argument 1", "f64"));
  EXPECT_TRUE(IsInvalid(replay(GraphPatches().Set(add, 2, 1U)), "no argument 2"));
  EXPECT_TRUE(IsInvalid(replay(GraphPatches().Set(GraphNode{1}, 0, 1U)), "no node 1"));
  EXPECT_OK(replay({}));
  EXPECT_EQ(Contents(counter), (Words{0, 1}));

  device.queue().Replay(graph, GraphPatches().Set(add, 2, 1U));
  EXPECT_TRUE(IsInvalid(counter.Read<uint32_t>(), "no argument 2"));
}

TEST_F(BadGraphs, ManyPatchedReplaysOfALargeOneAllRun) {
  Start();
  const Device device = Open();
  const Buffer recorded = device.AllocateAsync(4);
  const Buffer counter = device.AllocateAsync(4);
  const Kernel add = Scripted(device, "add(buffer) increment");
  GraphRecorder recorder = device.Record();
  for (int i = 0; i < 5000; ++i) recorder.Launch(add, kOneThread, {recorded});
  const Graph graph = Must(recorder.Finish());
  // More than the daemon takes in one batch.
  for (int i = 0; i < 70; ++i)
    device.queue().Replay(graph, GraphPatches().Replace(recorded, counter));
  EXPECT_EQ(Contents(counter), Words{350'000});
}

}  // namespace
}  // namespace acceld::test
