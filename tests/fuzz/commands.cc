// Any batches, on real workers. Whatever the daemon lets through must not crash one.
#include <array>
#include <string_view>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/error.pb.h"
#include "acceld/v1/session.pb.h"
#include "server/core/handlers/waits.h"
#include "tests/fuzz/fixture.h"
#include "tests/fuzz/scenario.pb.h"
#include "tests/fuzz/target.h"
#include "tests/support/fixtures.h"

namespace acceld::fuzz {
namespace {

// It gets the id $02. None touches memory, so no argument is a reason to crash.
constexpr std::string_view kProgram = "a()\nb(buffer, u32, f64)\nc(buffer) fail";

constexpr std::string_view kBuffers = R"(steps { batch {
  commands { allocate_buffer { id: 1 device: $00 size: 4096 } }
  commands { allocate_buffer { id: 2 device: $00 size: 4096 memory_type: MEMORY_TYPE_UNIFIED } } } })";

constexpr auto kSeeds = std::to_array<std::string_view>({
    R"(steps { batch {
      commands { submit { queue: $01 timed: true fill { range { buffer: 1 offset: 2 size: 8 } pattern: 'ab' } } }
      commands { submit { queue: $01 coalesce: true copy { source { buffer: 1 size: 9 } target: 2 } } }
      commands { submit { queue: $01 read { range { buffer: 1 offset: 3 size: 9 } } } }
      commands { submit { queue: $01 read { range { buffer: 2 } received: 1 } } }
      commands { submit { queue: $01 update { buffer: 2 offset: 1 data: 'abc' } } }
      commands { submit { queue: $01 strided_copy { row_bytes: 4 rows: 2 slices: 2
        source { range { buffer: 1 } row_stride: 8 } target { range { buffer: 2 } slice_stride: 64 } } } }
      commands { map_buffer { id: 3 range { buffer: 2 } } }
      commands { free_buffer { buffer: 2 } }
      commands { allocate_buffer { id: 4 device: $00 size: 8380420 } }
      commands { unmap_buffer { mapping: 3 } } } })",
    R"(steps { batch {
      commands { create_queue { id: 3 device: $00 } }
      commands { create_gate { id: 4 } }
      commands { submit { queue: 3 waits { timeline: 4 value: 1 } time_limit { seconds: 9 } barrier {} } }
      commands { submit { queue: $01 launch { program: $02 kernel_name: 'c' grid { x: 1 } block { x: 1 }
        arguments { buffer { buffer: 1 } } } } }
      commands { signal_gate { gate: 4 bind { timeline: $01 value: 1 } } } } }
    steps { reattach: true batch {
      commands { resume_queue { seen { timeline: $01 value: 1 } } }
      commands { destroy_queue { queue: 3 } }
      commands { destroy_gate { gate: 4 } } } })",
    R"(steps { batch {
      commands { create_graph { id: 3 device: $00
        nodes { launch { program: $02 kernel_index: 1 grid { x: 2 } block { x: 2 y: 2 }
          arguments { with_pointers { data: '12345678' pointers { range { buffer: 1 } } } }
          arguments { u32: 1 } arguments { f64: 2 } } }
        nodes { copy { source { buffer: 1 size: 8 } target: 1 target_offset: 8 } }
        nodes { fill { range { buffer: 1 } } } } }
      commands { unload_program { program: $02 } }
      commands { submit { queue: $01 replay { graph: 3 buffers { recorded: 1 replacement: 2 }
        arguments { argument: 1 value { raw: '1234' } } } } }
      commands { free_buffer { buffer: 1 } }
      commands { submit { queue: $01 replay { graph: 3 } } }
      commands { destroy_graph { graph: 3 } } } })",
    R"(steps { batch {
      commands { create_graph { id: 3 device: $00 nodes { copy { source { buffer: 1 size: 8 } target: 2 } } } }
      commands { submit { queue: $01 caller: 1 invalid: 'no' invalid_outputs { buffer: 1 offset: 4 size: 8 } } }
      commands { submit { queue: $01 caller: 2 replay { graph: 3 } } }
      commands { submit { queue: $01 replay { graph: 3 buffers { recorded: 9 replacement: 1 } } } }
      commands { submit { queue: $01 launch { program: $02 arguments { buffer { buffer: 2 number_format: NUMBER_FORMAT_F32 } } } } }
      commands { resume_queue { caller: 1 origin { timeline: $01 value: 1 } } }
      commands { submit { queue: $01 caller: 1 barrier {} } }
      commands { submit { queue: $01 recover { range { buffer: 1 size: 6 } } } } } })",
    R"(steps { open_device: 1 batch {
      commands { allocate_buffer { id: 3 device: $03 size: 4096 usage: BUFFER_USAGE_TRANSFER_DESTINATION } }
      commands { submit { queue: $01 copy { source { buffer: 1 } target: 3 } } }
      commands { submit { queue: $04 waits { timeline: $01 value: 1 } barrier {} } }
      commands { close_device { device: $03 } } } })",
});

void RunCommands(std::string_view input) {
  Scenario scenario;
  if (!scenario.ParseFromString(input)) return;
  Fixture fixture(test::kWorkerProgram);
  CHECK_OK(fixture.Load(kProgram));
  for (const Scenario::Step& step : scenario.steps()) fixture.Take(step);
  // Not for long: work may be waiting for a gate.
  v1::WaitIdleRequest idle;
  idle.mutable_timeout()->set_nanos(10'000'000);
  WaitIdle(fixture.session(), idle, {}).IgnoreError();
  const v1::SessionInfo info = fixture.session().Describe();
  for (const auto& device : info.devices())
    CHECK_NE(device.lost().detail().reason(), v1::ERROR_REASON_DEVICE_LOST)
        << device.lost().message();
}

}  // namespace

Target MakeTarget() {
  Target target{.run = RunCommands, .rounds = 150, .type = &Scenario::default_instance()};
  for (const std::string_view seed : kSeeds)
    target.seeds.push_back(Seed(absl::StrCat(kBuffers, seed)));
  return target;
}

}  // namespace acceld::fuzz
