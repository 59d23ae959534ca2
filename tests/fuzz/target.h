// What each fuzzer defines. `./dev fuzz` links it to libFuzzer, and `./dev test` to a seeded
// driver.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "google/protobuf/message.h"

namespace acceld::fuzz {

struct Target {
  // Ends the process on a finding.
  void (*run)(std::string_view input);
  std::vector<std::string> seeds;
  // For the seeded driver.
  int rounds = 0;
  // Where inputs are messages of one type, they are changed field by field.
  const google::protobuf::Message* type = nullptr;
};

Target MakeTarget();

}  // namespace acceld::fuzz
