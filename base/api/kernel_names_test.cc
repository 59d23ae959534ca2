#include "base/api/kernel_names.h"

#include <gtest/gtest.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_split.h"
#include "acceld/v1/program.pb.h"
#include "base/os/file.h"
#include "tests/support/matchers.h"

namespace acceld {
namespace {

// The Python package is tested against the same table.
TEST(KernelNames, AKernelIsFoundHoweverItsNameIsSpelled) {
  const std::string table = test::Must(ReadFile("tests/support/kernel_names.txt"));
  int rows = 0;
  for (const std::string_view row : absl::StrSplit(table, '\n', absl::SkipEmpty())) {
    if (row.starts_with('#')) continue;
    const std::vector<std::string> cells = absl::StrSplit(row, " | ");
    v1::Program program;
    for (size_t i = 2; i < cells.size(); ++i) program.add_kernels()->set_name(cells[i]);
    const auto found = FindKernel(program, cells[0]);
    EXPECT_EQ(found.ok()               ? std::to_string(*found)
              : test::IsInvalid(found) ? "several"
                                       : "none",
              cells[1])
        << row;
    ++rows;
  }
  EXPECT_GT(rows, 20);
}

}  // namespace
}  // namespace acceld
