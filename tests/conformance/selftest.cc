// acceld-selftest [DEVICE [ADDRESS]]: the conformance suite on the host's drivers, through a daemon
// of its own or the one at that address.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <iostream>
#include <string>

#include "absl/strings/str_cat.h"
#include "acceld/v1/device.pb.h"
#include "base/api/names.h"
#include "base/os/file.h"
#include "tests/conformance/target.h"

int main(int argc, char** argv) {
  ::testing::InitGoogleMock(&argc, argv);
  const std::string device = argc > 1 ? argv[1] : "";
  const std::string kind = device.substr(0, device.find(':'));
  if (argc > 3 || (!kind.empty() && !acceld::ParseName<acceld::v1::BackendKind>(kind))) {
    std::cerr << "selftest takes a backend or a device, such as rocm or rocm:1\n";
    return 2;
  }
  acceld::conformance::ChosenDevice() = device;
  if (argc > 2) acceld::conformance::ChosenDaemon() = argv[2];
  GTEST_FLAG_SET(filter, absl::StrCat("*/", kind.empty() ? "*" : kind, "_daemon"));
  GTEST_FLAG_SET(brief, true);
  std::filesystem::current_path(acceld::NeighbourProgram(".."));
  if (RUN_ALL_TESTS() != 0) return 1;
  if (::testing::UnitTest::GetInstance()->successful_test_count() > 0) return 0;
  std::cerr << "selftest found nothing to test\n";
  return 1;
}
