// A Binary's code together with its kernels' layout, for a driver that tells the layout only when
// it compiles. Thread-safe.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/program.pb.h"
#include "base/api/errors.h"
#include "base/bytes.h"

namespace acceld::backend {

// The code comes first, so that the packed bytes still read as a file of its kind.
struct Built {
  static absl::StatusOr<Built> Unpack(std::string_view bytes) {
    const uint64_t end = bytes.size() - sizeof(uint64_t);
    const uint64_t size = ReadAt<uint64_t>(bytes, end).value_or(UINT64_MAX);
    Built built;
    if (bytes.size() < sizeof(uint64_t) || size > end ||
        !built.layout.ParseFromString(bytes.substr(size, end - size))) {
      return InvalidArgument("the compiled program is damaged");
    }
    built.code = bytes.substr(0, size);
    return built;
  }

  std::string Pack() const {
    return absl::StrCat(code, layout.SerializeAsString(), BytesOf(uint64_t{code.size()}));
  }

  v1::Program layout;
  std::string code;
};

}  // namespace acceld::backend
