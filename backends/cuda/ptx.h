// What PTX tells of its kernels' parameters, and of what they do with them. Any text is safe to
// pass. Thread-safe.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "acceld/v1/device.pb.h"
#include "acceld/v1/image.pb.h"
#include "acceld/v1/program.pb.h"

namespace acceld::backend::cuda {

struct PtxParameter {
  // Compilers declare integers of either sign, and pointers too, as unsigned.
  v1::Parameter::Type type = v1::Parameter::TYPE_UNSPECIFIED;
  v1::NumberFormat format = v1::NUMBER_FORMAT_UNSPECIFIED;
  // Whether it has the size of an address, and no write can come of it.
  bool is_only_read = false;
  // Whether an instruction stores at an offset from it.
  bool is_written = false;
  // Set if instructions use it as a texture or a surface object.
  std::optional<v1::ImageSlot> image = {};
};

// Words and signs, without comments, strings and the directives that end with their line.
std::vector<std::string_view> TokenizePtx(std::string_view text);

// By each kernel's symbol.
std::map<std::string, std::vector<PtxParameter>> ReadPtx(std::string_view text);

// Adds to `types`, which may have no parameters yet.
void AddFromPtx(const std::vector<PtxParameter>& parameters, v1::Kernel& types);

}  // namespace acceld::backend::cuda
