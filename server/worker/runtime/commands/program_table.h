// What the worker's main thread needs of the loaded programs, which another thread loads.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "server/compiler/composite.h"
#include "server/protocol/wire.h"

namespace acceld::worker {

class ProgramTable {
 public:
  struct Launchable {
    const backend::Program* program = nullptr;
    // The same, if it is one.
    const compile::Composite* composite = nullptr;
  };

  virtual ~ProgramTable() = default;

  virtual Launchable Get(ProgramId id) = 0;
  virtual absl::StatusOr<std::unique_ptr<backend::Buffer>> FindSymbol(ProgramId id,
                                                                      const std::string& name) = 0;
  virtual void Unload(ProgramId id) = 0;
};

}  // namespace acceld::worker
