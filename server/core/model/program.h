// A program that a worker has loaded. Its description never changes, and the session's lock guards
// the rest.
#pragma once

#include <cstdint>
#include <string_view>

#include "acceld/v1/program.pb.h"
#include "server/core/model/resource.h"
#include "server/protocol/wire.h"

namespace acceld::core {

struct Program final : Resource {
  static constexpr std::string_view kKind = "program";

  ProgramId id{};
  v1::Program description;
  // Its part of HeapCharges::driver.
  uint64_t charged = 0;
};

}  // namespace acceld::core
