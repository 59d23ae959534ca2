// The kernel arguments of `accelctl run`, and the values of flags. Thread-safe.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "acceld/device.h"
#include "client/cli/array_file.h"

namespace acceld::cli {

inline constexpr std::string_view kArgumentHelp = R"(Arguments, in the kernel's order:
  in:FILE               a buffer with the file's contents (.npy, or else raw bytes)
  inout:FILE[:OUTPUT]   the same, saved afterwards to OUTPUT or back to FILE
  out:FILE:TYPE:SHAPE   a zeroed buffer that is saved afterwards: out:y.npy:f32:16x16
  zeros:TYPE:SHAPE      a zeroed buffer that is not saved
  TYPE:VALUE[,VALUE]    a number or a vector: u32:256, f32:0.5,1.5
  bytes:FILE            a struct by value, from a file
TYPE is one of i8 u8 i16 u16 i32 u32 i64 u64 f16 bf16 f32 f64.)";

struct BufferArgument {
  uint64_t size = 0;
  // Empty for zeros.
  ArrayFile input;
  // Empty if it is not saved.
  std::string output_path;
  std::string output_header;
};

using RunArgument = std::variant<BufferArgument, Argument>;

// Reads the argument's file, if it has one.
absl::StatusOr<RunArgument> ParseRunArgument(const std::string& text);

// "4", "4x4" or "4,4,2".
absl::StatusOr<Dim> ParseDim(std::string_view text);
// "30s", "500ms", or seconds alone.
absl::StatusOr<absl::Duration> ParseTime(const std::string& text);
// So that a bad path for an output is found before the work.
absl::Status CheckWritable(const std::string& path);

}  // namespace acceld::cli
