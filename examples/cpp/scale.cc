// Doubles four numbers on a daemon. With an install: c++ scale.cc $(pkg-config --cflags --libs
// acceld)
#include <cstdint>
#include <iostream>
#include <vector>

#include "absl/status/statusor.h"
#include "acceld/client.h"
#include "acceld/v1/device.pb.h"

namespace {

constexpr const char* kSource = R"(
ACCELD_KERNEL void twice(const acceld_group* group, float* x) { x[acceld_begin(group, 0)] *= 2; }
)";

absl::StatusOr<std::vector<float>> Double(const std::vector<float>& values) {
  const auto session = acceld::Connect();
  if (!session.ok()) return session.status();
  const auto device = session->OpenDevice("cpu");
  if (!device.ok()) return device.status();
  const auto program = device->Load(acceld::v1::KERNEL_FORMAT_C, kSource);
  if (!program.ok()) return program.status();
  const auto kernel = program->GetKernel();
  if (!kernel.ok()) return kernel.status();
  const auto x = device->Upload(values);
  if (!x.ok()) return x.status();
  device->queue().Launch(*kernel, {.grid = static_cast<uint32_t>(values.size()), .block = 1}, {*x});
  return x->Read<float>();
}

}  // namespace

int main() {
  const auto doubled = Double({1, 2, 3, 4});
  if (!doubled.ok()) {
    std::cerr << doubled.status().message() << '\n';
    return 1;
  }
  for (const float value : *doubled) std::cout << value << '\n';
}
