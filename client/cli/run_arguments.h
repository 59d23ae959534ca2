// The kernel arguments of `accelctl run`, and the values of flags. Thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "acceld/image.h"
#include "acceld/program.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "client/cli/array_file.h"
#include "client/cli/npy.h"
#include "client/cli/numbers.h"
#include "client/cli/run_images.h"

namespace acceld::cli {

inline constexpr std::string_view kArgumentHelp = R"(Arguments, in the kernel's order:
  in:FILE               a buffer with the file's contents (.npy, or else raw bytes)
  inout:FILE[:OUTPUT]   the same, saved afterwards to OUTPUT or back to FILE
  out:FILE:TYPE:SHAPE   a zeroed buffer that is saved afterwards: out:y.npy:f32:16x16
  zeros:TYPE:SHAPE      a zeroed buffer that is not saved
  TYPE:VALUE[,VALUE]    a number or a vector: u32:256, f32:0.5,1.5
  bytes:FILE            a struct by value, from a file
  sampler:WORD[,WORD]   nearest or linear; clamp, repeat, mirror or border; texel_coordinates
For a kernel that takes images, a .png file is one, and a sampler right after it goes with it. An
output may be out:FILE.png, with the size of the image before it, or out:FILE.png:FORMAT:WIDTHxHEIGHT.
in@FORMAT:FILE chooses an input's format, such as rgba8_srgb or r32f.
TYPE is one of i8 u8 i16 u16 i32 u32 i64 u64 f16 bf16 f32 f64 bool. A kernel refuses an array of
another type than its own. To reinterpret the bytes, write in@TYPE:FILE or in@bytes:FILE, and
likewise for inout, out, zeros and bytes.)";

struct BufferArgument {
  uint64_t size = 0;
  // What the kernel is told that it holds. Unspecified for plain bytes.
  v1::NumberFormat format = v1::NUMBER_FORMAT_UNSPECIFIED;
  // Empty for zeros.
  ArrayFile input;
  // What a model is told. Empty if it is not known.
  std::vector<uint64_t> shape = {};
  // Empty if it is not saved.
  std::string output_path;
  std::string output_header;
  // Set if that is the input's header, whose order the output must then have.
  std::optional<NpyLayout> output_layout;
};

using RunArgument = std::variant<BufferArgument, Value, PictureArgument, Sampler>;

// Reads a buffer's file, if it has one. Without `takes_images`, an input is no image for its name
// alone.
absl::StatusOr<RunArgument> ParseRunArgument(const std::string& text, bool takes_images);

// For the values that travel as plain bytes, which the daemon cannot check. An error begins as the
// daemon's do, with "argument N: ".
absl::Status CheckValues(std::span<const RunArgument> arguments, const v1::Kernel& kernel);
// Adds to a launch's error what was typed for the argument that it names, one of `texts`.
absl::Status NameArgument(const absl::Status& error, std::span<const std::string> texts);

// "4", "4x4" or "4,4,2".
absl::StatusOr<Dim> ParseDim(std::string_view text);
// "30s", "500ms", or seconds alone.
absl::StatusOr<absl::Duration> ParseTime(const std::string& text);

}  // namespace acceld::cli
