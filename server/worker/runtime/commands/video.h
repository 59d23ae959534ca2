// Makes video codecs, and runs their steps. Belongs to the worker's main thread.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "server/worker/runtime/commands/command_decoder.h"
#include "server/worker/runtime/memory/buffer_pool.h"
#include "server/worker/runtime/queues/worker_queue.h"

namespace acceld::worker {

// `description` is a serialized v1::CodecDescription. The block is never swapped out.
absl::StatusOr<BufferPool::Block> TakeCodec(backend::Device& device, BufferPool& pool,
                                            std::string_view description, uint64_t charged);

absl::Status RunDecode(const CommandDecoder& buffers, WorkerQueue& queue, std::string_view body);
absl::Status RunEncode(const CommandDecoder& buffers, WorkerQueue& queue, std::string_view body);

}  // namespace acceld::worker
