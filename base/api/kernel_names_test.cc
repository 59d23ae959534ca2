#include "base/api/kernel_names.h"

#include <gtest/gtest.h>

#include <cstddef>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "acceld/v1/program.pb.h"
#include "tests/support/matchers.h"

namespace acceld {
namespace {

// The Python package is tested against the same table.
TEST(KernelNames, AKernelIsFoundHoweverItsNameIsSpelled) {
  std::ifstream table("tests/support/kernel_names.txt");
  int rows = 0;
  for (std::string row; std::getline(table, row);) {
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
