#include "server/worker/runtime/loop_check.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "acceld/v1/program.pb.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "server/worker/runtime/loop_check_text.h"

namespace acceld::worker {
namespace {

constexpr uint32_t kLoopRounds = 100'000;

// Compiled beforehand, since starting the GLSL compiler takes a quarter of a second.
constexpr auto kLoopSpirv = std::to_array<uint32_t>(
#include "server/worker/runtime/loop_check_spirv.inc"
);

constexpr std::string_view kLoopOpenCl = R"(kernel void count(global uint* words) {
  uint count = 0, value = words[2];
  for (uint limit = words[0]; count < limit; ++count) value = (value ^ value >> 7) * 1664525u + 1u;
  words[1] = count;
  words[2] = value;
})";

std::optional<v1::ProgramSource> LoopSourceFor(const v1::Device& info) {
  const auto takes = [&](v1::KernelFormat format) {
    return std::ranges::count(info.kernel_formats(), format) > 0;
  };
  v1::ProgramSource source;
  source.set_name("loop_check");
  if (takes(v1::KERNEL_FORMAT_SPIRV)) {
    source.set_format(v1::KERNEL_FORMAT_SPIRV);
    source.set_code(BytesOf(kLoopSpirv));
  } else if (takes(v1::KERNEL_FORMAT_GLSL)) {
    source.set_format(v1::KERNEL_FORMAT_GLSL);
    source.set_code(kLoopGlsl);
  } else if (takes(v1::KERNEL_FORMAT_OPENCL) && absl::StrContains(info.model(), "llvmpipe")) {
    // The other OpenCL drivers for the CPU have no such limit, and take seconds to compile.
    source.set_format(v1::KERNEL_FORMAT_OPENCL);
    source.set_code(kLoopOpenCl);
  } else {
    return std::nullopt;
  }
  return source;
}

absl::StatusOr<uint32_t> CountOn(backend::Driver& driver, backend::Device& device,
                                 const v1::ProgramSource& source) {
  backend::Binary binary{.code = source.code()};
  ASSIGN_OR_RETURN(const std::string compiler, device.CompilerIdentity(source.format()));
  if (!compiler.empty()) {
    ASSIGN_OR_RETURN(binary, device.Compile(source, driver));
  }
  ASSIGN_OR_RETURN(const auto program, device.Load(source, binary));
  std::array<uint32_t, 4> words = {kLoopRounds};
  ASSIGN_OR_RETURN(const auto buffer, device.Allocate(sizeof(words), v1::MEMORY_TYPE_HOST_VISIBLE));
  std::memcpy(buffer->properties().host, words.data(), sizeof(words));
  const std::array<backend::Range, 1> bindings = {{{buffer.get(), 0, sizeof(words)}}};
  ASSIGN_OR_RETURN(const auto queue, device.CreateQueue());
  RETURN_IF_ERROR(queue->Enqueue(backend::Dispatch{
      .program = program.get(), .grid = {1, 1, 1}, .block = {1, 1, 1}, .bindings = bindings}));
  RETURN_IF_ERROR(queue->Signal(1));
  // The daemon limits a probe's time.
  RETURN_IF_ERROR(queue->Wait(1, absl::InfiniteDuration()).status());
  std::memcpy(words.data(), buffer->properties().host, sizeof(words));
  return words[1];
}

}  // namespace

std::string FindLoopFault(backend::Driver& driver, uint32_t index, const v1::Device& info) {
  const auto source = LoopSourceFor(info);
  if (info.type() != v1::DEVICE_TYPE_SOFTWARE || !source) return "";
  const auto device = driver.Open(index);
  if (!device.ok()) return "";
  const auto counted = CountOn(driver, **device, *source);
  if (counted.ok() && *counted == kLoopRounds) return "";
  const std::string name = absl::StrCat(info.model(), " of ", info.driver_version());
  if (!counted.ok())
    return absl::StrCat(name,
                        " is not served, since it failed a test: ", counted.status().message());
  return absl::StrCat(name, " is not served, since it cuts loops short: a kernel that counts to ",
                      kLoopRounds, " stopped at ", *counted,
                      "; install a newer driver, such as Mesa 26.2");
}

}  // namespace acceld::worker
