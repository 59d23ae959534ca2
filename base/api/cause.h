// Names the first failure behind an error, so that all errors which stem from it can be matched.
#pragma once

#include <compare>  // IWYU pragma: keep
#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "base/api/errors.h"

namespace acceld {

// The sync point of the operation or gate that failed or, with value 0, the object whose creation
// did. A session's ids are all different, so the two cannot be confused.
struct CauseId {
  // `Source` is a v1::ErrorDetail or a v1::ResumeQueueRequest.
  template <typename Source>
  static CauseId From(const Source& source) {
    if (source.has_origin()) return {source.origin().timeline(), source.origin().value()};
    return {source.object(), 0};
  }
  static CauseId Of(const absl::Status& error) { return From(DetailOf(error)); }

  auto operator<=>(const CauseId&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const CauseId& cause) {
    return Hash::combine(std::move(hash), cause.id, cause.value);
  }

  uint64_t id = 0;
  uint64_t value = 0;
};

}  // namespace acceld
