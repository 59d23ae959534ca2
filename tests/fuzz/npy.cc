// Any bytes as an .npy file. What passes must lie within them, must not pass with a byte less, and
// must come back from a kernel's order unchanged.
#include "client/cli/npy.h"

#include <string>
#include <string_view>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/device.pb.h"
#include "tests/fuzz/target.h"

namespace acceld::fuzz {
namespace {

void RunNpy(std::string_view input) {
  const auto layout = cli::NpyLayout::Parse(input);
  if (!layout.ok()) {
    CHECK(absl::IsInvalidArgument(layout.status()));
    return;
  }
  CHECK_LE(layout->header_size, input.size());
  CHECK(!cli::NpyLayout::Parse(input.substr(0, input.size() - 1)).ok());
  std::string data(input.substr(layout->header_size));
  layout->ToKernelOrder(data);
  layout->ToFileOrder(data);
  CHECK(input.ends_with(data));
}

}  // namespace

Target MakeTarget() {
  const std::string records =
      "{'descr': [('a', '>i2', (2,))], 'fortran_order': True, 'shape': (2, 3), }\n";
  return {.run = RunNpy,
          .seeds = {cli::NpyHeader(v1::NUMBER_FORMAT_F32, {2, 3}).value() + std::string(24, 'x'),
                    cli::NpyHeader(v1::NUMBER_FORMAT_U8, {}).value() + "x",
                    absl::StrCat("\x93NUMPY\2",
                                 std::string{0, static_cast<char>(records.size()), 0, 0, 0},
                                 records, "abcdefghijklmnopqrstuvwx")},
          .rounds = 50'000};
}

}  // namespace acceld::fuzz
