// code_objects FOLDER: compiles the conformance suite's kernels for gfx942, for a host that has no
// hiprtc. See tests/support/kernels.h.
#include <filesystem>
#include <iostream>
#include <string>

#include "absl/status/status.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/cpp_kernels/typed_compile.h"
#include "backends/rocm/hiprtc.h"
#include "base/os/file.h"
#include "base/status_macros.h"
#include "tests/support/kernels.h"

namespace acceld::test {
namespace {

absl::Status WriteCodeObjects(const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(const auto hiprtc, backend::rocm::Hiprtc::Load());
  v1::Device device;
  device.add_kernel_formats(v1::KERNEL_FORMAT_HIP);
  for (const std::string name :
       {"saxpy", "coordinates", "group_sum", "histogram", "scan_step", "churn"}) {
    const v1::ProgramSource source = KernelSource(device, name).value_or(v1::ProgramSource());
    ASSIGN_OR_RETURN(const backend::TypedBinary typed, hiprtc.Compile(source, "gfx942"));
    RETURN_IF_ERROR(WriteFile(folder / (name + ".hsaco"), typed.binary.code));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace acceld::test

int main(int argc, char** argv) {
  const absl::Status status = acceld::test::WriteCodeObjects(argc > 1 ? argv[1] : ".");
  if (!status.ok()) std::cerr << "code_objects: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
