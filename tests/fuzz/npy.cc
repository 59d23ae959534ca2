// Any bytes as an .npy file. What passes must lie within them, and must not pass with a byte less.
#include "absl/log/check.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/cli/array_file.h"
#include "tests/fuzz/target.h"

namespace acceld::fuzz {
namespace {

void RunNpy(std::string_view input) {
  const auto header_size = cli::CheckNpy(input);
  if (!header_size.ok()) {
    CHECK(absl::IsInvalidArgument(header_size.status()));
    return;
  }
  CHECK_LE(*header_size, input.size());
  // Only the kernel knows the size of a record.
  const bool has_records = absl::StrContains(input.substr(0, *header_size), '[');
  CHECK(has_records || !cli::CheckNpy(input.substr(0, input.size() - 1)).ok());
}

}  // namespace

Target MakeTarget() {
  const std::string records =
      "{'descr': [('a', '<f4')], 'fortran_order': True, 'shape': (1, 1), }\n";
  return {.run = RunNpy,
          .seeds = {cli::NpyHeader(v1::NUMBER_FORMAT_F32, {2, 3}).value() + std::string(24, 'x'),
                    cli::NpyHeader(v1::NUMBER_FORMAT_U8, {}).value() + "x",
                    absl::StrCat("\x93NUMPY\2",
                                 std::string{0, static_cast<char>(records.size()), 0, 0, 0},
                                 records, "1234")},
          .rounds = 50'000};
}

}  // namespace acceld::fuzz
