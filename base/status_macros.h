// Early returns for absl::Status and absl::StatusOr.
#pragma once

#include <utility>  // IWYU pragma: keep

#include "absl/status/status.h"    // IWYU pragma: keep
#include "absl/status/statusor.h"  // IWYU pragma: keep

#define RETURN_IF_ERROR(expression)                                                    \
  do {                                                                                 \
    if (absl::Status status_of_call = (expression); !status_of_call.ok()) [[unlikely]] \
      return status_of_call;                                                           \
  } while (false)

#define ACCELD_JOIN_TOKENS(a, b) a##b
#define ACCELD_JOIN(a, b) ACCELD_JOIN_TOKENS(a, b)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ACCELD_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                               \
  if (!result.ok()) [[unlikely]]                            \
    return std::move(result).status();                      \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define ASSIGN_OR_RETURN(target, expression) \
  ACCELD_ASSIGN_OR_RETURN(ACCELD_JOIN(result_at_line_, __LINE__), target, expression)
