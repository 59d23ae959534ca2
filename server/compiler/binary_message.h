// A Binary as a message, for the compile cache and for a compiler process's result. Thread-safe.
#pragma once

#include <utility>

#include "backends/backend.h"
#include "server/protocol/control.pb.h"

namespace acceld::compile {

inline worker::CachedBinary ToMessage(backend::Binary binary) {
  worker::CachedBinary message;
  message.set_code(std::move(binary.code));
  message.set_log(std::move(binary.log));
  message.mutable_symbols()->Assign(binary.symbols.begin(), binary.symbols.end());
  return message;
}

inline backend::Binary FromMessage(const worker::CachedBinary& message) {
  return {message.code(), message.log(), {message.symbols().begin(), message.symbols().end()}};
}

}  // namespace acceld::compile
