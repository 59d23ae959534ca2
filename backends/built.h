// A Binary's code together with its kernels' layout, for a driver that tells the layout only when
// it compiles. Thread-safe.
#pragma once

#include <string>
#include <string_view>

#include "acceld/v1/program.pb.h"
#include "base/bytes.h"
#include "base/errors.h"

namespace acceld::backend {

struct Built {
  static absl::StatusOr<Built> Unpack(std::string_view bytes) {
    const uint64_t size = ReadAt<uint64_t>(bytes, 0).value_or(UINT64_MAX);
    Built built;
    if (!RangeFits(sizeof(size), size, bytes.size()) ||
        !built.layout.ParseFromString(bytes.substr(sizeof(size), size))) {
      return InvalidArgument("the compiled program is damaged");
    }
    built.code = bytes.substr(sizeof(size) + size);
    return built;
  }

  std::string Pack() const {
    const std::string described = layout.SerializeAsString();
    return absl::StrCat(BytesOf(uint64_t{described.size()}), described, code);
  }

  v1::Program layout;
  std::string code;
};

}  // namespace acceld::backend
