// A kernel's parameters as text, for tests to compare.
#pragma once

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "base/api/names.h"

namespace acceld::test {

// Such as "const f32*, ?*, i32, ?", with a question mark for what is unspecified.
inline std::string SignatureOf(const v1::Kernel& kernel) {
  return absl::StrJoin(kernel.parameters(), ", ", [](std::string* out, const v1::Parameter& one) {
    const bool is_pointer = one.type() == v1::Parameter::TYPE_POINTER;
    const v1::NumberFormat format = is_pointer ? one.element_format() : one.number_format();
    absl::StrAppend(out, one.read_only() ? "const " : "",
                    format == v1::NUMBER_FORMAT_UNSPECIFIED ? "?" : NameOf(format),
                    is_pointer ? "*" : "");
  });
}

}  // namespace acceld::test
