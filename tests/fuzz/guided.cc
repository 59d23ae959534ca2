// Connects a fuzzer to libFuzzer. GCC has only the kind of coverage that libFuzzer no longer takes,
// so the linker sends those calls here, and they become its extra counters.
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <random>
#include <string>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "base/os/file.h"
#include "tests/fuzz/mutation.h"
#include "tests/fuzz/target.h"

namespace {

constexpr int kCounterBits = 18;
// NOLINTNEXTLINE(modernize-avoid-c-arrays): indexing a std::array would be a call with coverage.
[[gnu::section("__libfuzzer_extra_counters"), gnu::used]] uint8_t counters[1 << kCounterBits];

const acceld::fuzz::Target& TheTarget() {
  static const auto& target = *new acceld::fuzz::Target(acceld::fuzz::MakeTarget());
  return target;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

size_t LLVMFuzzerMutate(char* data, size_t size, size_t max_size);

// This file is compiled without coverage.
void __wrap___sanitizer_cov_trace_pc() {
  const uint64_t place = reinterpret_cast<uintptr_t>(__builtin_return_address(0)) -
                         reinterpret_cast<uintptr_t>(&counters);
  ++counters[place * 0x9E3779B97F4A7C15 >> (64 - kCounterBits)];
}
// libFuzzer has no use for comparisons of floats.
void __sanitizer_cov_trace_cmpf(float, float) {}
void __sanitizer_cov_trace_cmpd(double, double) {}

// Puts the seeds into the corpus, if that is the last argument.
int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  const std::filesystem::path corpus = (*argv)[*argc - 1];
  if (!std::filesystem::is_directory(corpus)) return 0;
  for (int number = 0; const std::string& seed : TheTarget().seeds)
    CHECK_OK(acceld::WriteFile(corpus / absl::StrCat("seed", ++number), seed));
  return 0;
}

size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t max_size, unsigned int seed) {
  std::mt19937_64 random(seed);
  // libFuzzer's own changes know the values that comparisons have wanted.
  if (TheTarget().type == nullptr || random() % 4 == 0)
    return LLVMFuzzerMutate(data, size, max_size);
  std::string bytes(data, size);
  acceld::fuzz::MutateMessage(*TheTarget().type, bytes, random);
  return bytes.size() <= max_size ? bytes.copy(data, max_size) : size;
}

int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  TheTarget().run({data, size});
  return 0;
}
}
// NOLINTEND(bugprone-reserved-identifier)
