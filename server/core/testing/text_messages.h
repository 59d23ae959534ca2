// Messages of the API, written as text in tests.
#pragma once

#include <google/protobuf/text_format.h>

#include <string_view>

#include "absl/strings/substitute.h"
#include "base/api/errors.h"
#include "tests/support/matchers.h"

namespace acceld::core {

// `text` has $0, $1 and so on for the `values`.
template <typename Message, typename... Values>
Message Parse(std::string_view text, const Values&... values) {
  Message message;
  if (!google::protobuf::TextFormat::ParseFromString(absl::Substitute(text, values...), &message)) {
    test::Abort(InvalidArgument("cannot parse ", text));
  }
  return message;
}

}  // namespace acceld::core
