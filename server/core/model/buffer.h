// A buffer, which may be an image, a semaphore or a codec, and a mapped range of one. The
// MemoryManager runs their lives, under the session's lock.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "acceld/v1/command.pb.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/video.pb.h"
#include "base/api/images.h"
#include "server/core/model/program.h"
#include "server/core/model/resource.h"
#include "server/protocol/wire.h"

namespace acceld::core {

struct SharedBytes;

// Beyond any budget, and far from overflow.
inline constexpr uint64_t kAbsurdSize = uint64_t{1} << 62;

struct Buffer final : Resource {
  static constexpr std::string_view kKind = "buffer";
  enum class State : uint8_t {
    kDeferred,  // Waiting for capacity in a budget; the worker does not know of it.
    kSent,
    kConfirmed,
    kFailed,
  };

  bool HasUsage(v1::BufferUsage wanted) const { return (usage >> wanted & 1) != 0; }
  // Whether it is memory of its own, which counts among the device's buffers.
  bool IsOwn() const { return program == nullptr && !imported; }

  BufferId id{};
  uint64_t size = 0;
  // What the ledger has charged for it.
  uint64_t charged = 0;
  // 0 until it is known for good. Where swapping changes it, that is once the client has asked.
  uint64_t address = 0;
  uint64_t shared_offset = wire::kNotShared;
  // Its place among the session's frees; 0 until it is freed and unpinned.
  uint64_t free_sequence = 0;
  absl::Status error;
  // Set where it is a global variable of this program, to which it has a reference.
  std::shared_ptr<Program> program;
  std::unique_ptr<const std::string> symbol;
  // Set where it has the bytes of a shared buffer, and so is read-only.
  std::shared_ptr<const SharedBytes> shared;
  // Set where it is an image, whose texels are its bytes.
  std::unique_ptr<const ImageShape> image;
  // Set where it is a video encoder or decoder, which has no bytes, and no usage.
  std::unique_ptr<const v1::CodecDescription> codec;
  v1::MemoryType memory_type{};
  // Its mappings and graphs.
  uint32_t pins = 0;
  // A bit for each v1::BufferUsage, by its number.
  uint32_t usage = 0;
  uint8_t heap = 0;
  State state = State::kDeferred;
  bool zero = true;
  // Whether a client on this host may want to map it.
  bool share = false;
  bool known_to_worker = false;
  // Whether it is not a pool's memory: `shared` itself, a read-only copy of that, or peer memory.
  bool imported = false;
  // Whether another program has its memory too, through a descriptor.
  bool is_native = false;
  // Whether it is a native one that has no bytes, and no usage.
  bool is_semaphore = false;
  // Whether its failure must be told on the stream.
  bool from_batch = false;
  // Whether kernels can reach it without naming it; and whether that is because the client has its
  // address.
  bool address_taken = false;
  bool address_read = false;
  bool freed = false;
};

struct Mapping {
  static constexpr std::string_view kKind = "mapping";

  std::shared_ptr<Buffer> buffer;
  uint64_t offset = 0;
  uint64_t size = 0;
};

}  // namespace acceld::core
