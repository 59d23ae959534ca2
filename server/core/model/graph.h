// Recorded operations, for replays. The session's lock guards it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/core/model/buffer.h"
#include "server/core/model/program.h"
#include "server/core/model/resource.h"
#include "server/protocol/wire.h"

namespace acceld::core {

struct Graph final : Resource {
  static constexpr std::string_view kKind = "graph";
  struct Member {
    std::shared_ptr<Buffer> buffer;
    // Those that name it.
    std::vector<uint16_t> nodes;
    bool written = false;
  };

  GraphId id{};
  // Each is a v1::GraphNode, parsed again only to be patched.
  std::vector<std::string> nodes;
  // By the ids that the nodes use, which may since have been freed.
  absl::flat_hash_map<uint64_t, Member> buffers;
  absl::flat_hash_map<uint64_t, std::shared_ptr<Program>> programs;
  // The size of its operations in the worker.
  uint64_t packed_bytes = 0;
  // Roughly what it takes of the host's memory, in all.
  uint64_t host_bytes = 0;
};

}  // namespace acceld::core
