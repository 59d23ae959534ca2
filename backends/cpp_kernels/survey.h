// What a CUDA or HIP source mentions, as far as that decides how it is compiled. The survey expands
// no macro and evaluates no condition, so it errs towards finding too much. Thread-safe.
#pragma once

#include <string>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "acceld/v1/program.pb.h"

namespace acceld::backend {

// Of the code, the headers and the defines. It views the source.
struct Survey {
  using Names = absl::flat_hash_set<std::string_view>;

  static Survey Of(const v1::ProgramSource& source);

  Names words;
  // The macros that it defines, and those that its conditions read.
  Names defined;
  Names tested;
  // What follows `std::`. It has "*" for `using namespace std`, and lacks the few names that
  // NVRTC has built in.
  Names standard_names;
  bool has_includes = false;
  // Whether it calls `pow`, and has no kernel of that name.
  bool calls_pow = false;
  // A `main` or a launch.
  bool has_host_code = false;
  // Whether it could notice which of `long` and `long long` an `int64_t` is.
  bool compares_types = false;
};

// Why the source may mean something else to a run-time compiler, such as NVRTC, than to the
// toolkit's own, such as nvcc: "it tests __CUDACC_RTC__". Empty if it means the same to both.
std::string HowCompilersDiffer(const Survey& survey);

// The first macro that it reads and that only one of them defines. Empty if there is none.
std::string_view DifferingMacro(const Survey& survey);

}  // namespace acceld::backend
