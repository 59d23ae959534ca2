// Turns the daemon's operations into a backend's commands and library calls, for a queue or for a
// graph's recording. A new kind of operation needs a function in command_decoder.cc and a case in
// Decode, and nothing else in the worker. Belongs to the worker's main thread.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "server/compiler/composite.h"
#include "server/protocol/wire.h"
#include "server/worker/runtime/commands/launch_cache.h"
#include "server/worker/runtime/commands/program_table.h"
#include "server/worker/runtime/memory/buffer_pool.h"

namespace acceld::worker {

using compile::CommandSink;

// A failed allocation keeps its id.
using BufferTable = absl::flat_hash_map<BufferId, absl::StatusOr<BufferPool::Block>>;

class CommandDecoder {
 public:
  CommandDecoder(backend::Device& device, const BufferTable& buffers, ProgramTable& programs,
                 LaunchCache& launches)
      : device_(device), buffers_(buffers), programs_(programs), launches_(launches) {}

  // `kind` is one that a graph can contain.
  absl::Status Decode(wire::OperationKind kind, std::string_view body, CommandSink& sink);
  absl::StatusOr<backend::Range> Resolve(const wire::Range& range) const;

 private:
  absl::Status Launch(std::string_view body, CommandSink& sink);
  absl::Status MakeCopy(const wire::Range& range, CommandSink& sink);
  // A launch's argument, or its temporary copy.
  absl::StatusOr<backend::Range> ResolveArgument(const wire::Range& range) const;
  absl::StatusOr<uint64_t> AddressOf(const wire::Patch& patch) const;
  absl::Status AddImage(const wire::ImageArgument& argument);

  backend::Device& device_;
  const BufferTable& buffers_;
  ProgramTable& programs_;
  LaunchCache& launches_;
  // Scratch for a launch.
  std::vector<backend::Range> bindings_;
  std::vector<backend::ImageView> images_;
  std::string parameters_;
  // By the buffer and the offset at which each original begins.
  absl::flat_hash_map<std::pair<BufferId, uint64_t>, const backend::Buffer*> copies_;
};

}  // namespace acceld::worker
